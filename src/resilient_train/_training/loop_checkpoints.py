"""The checkpoints of a hand-written loop: those that it looks up, restores and saves."""

import contextlib
import os
import threading
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional, Sequence, Set, Tuple

from resilient_train._checkpoints import last_good, names, resume
from resilient_train._checkpoints.lookup import Lookups
from resilient_train._diagnosis.table import DIVERGENCE_ADVICE
from resilient_train._errors import NonFiniteError, RestartRequiredError
from resilient_train._files import FileSystem, is_url, join
from resilient_train._ledger import content_key
from resilient_train._ledger.events import DIRECTORY
from resilient_train._ledger.log import LOGGER
from resilient_train._roles import Role
from resilient_train._supervisor.link import LoopSave
from resilient_train._text import printable
from resilient_train._tf import tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._training.position_files import checkpoint_digest
from resilient_train._training.save_series import SaveCall, SaveSeries, SaveSeriesSet
from resilient_train._training.session_state import SessionState
from resilient_train._user_files import file_system

if TYPE_CHECKING:
    from resilient_train._training.run import Run


class DivergedError(NonFiniteError, RestartRequiredError):
    """A relaunch goes back to the last finite checkpoint."""


def _directory_of(path: str) -> str:
    return names.split(path)[0] or "."


def model_of(state: SessionState) -> str:
    return content_key(repr(sorted(state.variables.weights.items())).encode())


class LoopCheckpoints:
    def __init__(self, run: "Run") -> None:
        self._run, self._link = run, run.link
        self._lookups = Lookups(run.ledger, run.policy)
        self._object: Optional[Tuple[str, Callable[[Any], SaveCall]]] = None
        self.has_saved = False
        #: Whether the script has asked for a directory's newest checkpoint.
        self.has_looked = False
        #: One that this run has saved or resumed from.
        self.last_finite: Optional[str] = None
        #: Is told each directory that is saved in, and whether the script has emptied it since its last save.
        self.on_save: Callable[[str, bool], None] = lambda directory, was_cleared: None

    def newest_valid(self, directory: str, weights: Set[str]) -> Optional[List[str]]:
        """See ``Lookups``."""
        self.has_looked = True
        with self._link.activity("starting"):
            is_own = self._link.has_saved_in(directory)
            return self._lookups.newest_valid(directory, weights, self._backup_in(directory) if is_own else None)

    def valid_among(self, listed: Sequence[str]) -> Optional[List[str]]:
        """See ``Lookups``."""
        self.has_looked = True
        with self._link.activity("starting"):
            return self._lookups.valid_among(listed)

    def was_looked_up(self, prefix: Optional[str]) -> bool:
        return prefix is not None and self._lookups.was_asked_for(_directory_of(prefix))

    def restored(self, session: Any, call: SaveCall, prefix: str) -> None:
        """``call`` would save beside the checkpoint. That is of use only if the script trains the same model there."""
        if file_system(prefix).exists(join(_directory_of(prefix), "checkpoint")):
            series = attached_or_new(session, SaveSeriesSet).setdefault(call.path, SaveSeries(call))
            series.prefix = series.prefix or prefix

    def restores_object(self, prefix: str, call_for: Callable[[Any], SaveCall]) -> None:
        """The session that runs the ops is known at the first step."""
        self._object = prefix, call_for

    def resumed_step(self, state: SessionState) -> Optional[int]:
        """None unless the session has restored what an earlier launch saved, wherever that is now. -1 if unknown."""
        prefixes = state.origins.checkpoints if self._link.relaunched else ()
        steps = [self._link.saved_earlier(checkpoint_digest(prefix)) for prefix in prefixes]
        # A launch may die between a save and its report, and a lookup may fall back to an earlier run's checkpoint.
        is_newest = any(self.was_looked_up(p) and self._link.has_saved_in(_directory_of(p)) for p in prefixes)
        return max((step for step in steps if step is not None), default=-1 if is_newest else None)

    def begin(self, session: Any, state: SessionState, has_resumed: bool) -> None:
        """Before a session's first step."""
        origin, all_series = state.origins.origin(), attached_or_new(session, SaveSeriesSet)
        whole = origin.checkpoint if origin and origin.share == 1 else None
        if whole and (has_resumed or self.was_looked_up(whole)):
            self.last_finite = whole
        restored, self._object = self._object, None
        if restored and whole == restored[0]:
            self.restored(session, restored[1](session), restored[0])
        for path, series in list(all_series.items()):
            if series.prefix == whole or series.saves:
                series.add(series.call, state.step)
            else:
                del all_series[path]

    def save(self, session: Any, state: SessionState, call: SaveCall) -> Optional[str]:
        run, directory, fs = self._run, _directory_of(call.path), file_system(call.path)
        all_series = attached_or_new(session, SaveSeriesSet)
        series = all_series.setdefault(call.path, SaveSeries(call))
        was_cleared = not all(map(fs.exists, series.files))
        self._link.loop_saves(directory, state.has_begun or self.resumed_step(state) is not None)
        if not self.has_saved:
            self.has_saved = True
            _warn_of_directory(directory, is_fresh=not (state.origins.checkpoints or self._link.relaunched))
        if state.steps:
            self._link.enter(directory, str(Role.expected() or Role.in_cluster(False, False)), has_ledger=False)
        self._lookups.before_save(directory)
        self._keep_backup(series, call)
        if state.moves_global_step:  # A run may add more or less than 1 to it.
            run.outcome.step = state.step = state.global_step(session) or state.step
        series.add(call, state.step)
        series.is_timed |= isinstance(threading.current_thread(), tf.train.LooperThread)
        if state.steps:
            is_chosen = len(all_series) > 1 or (series.period() == 0 and not series.is_timed)
            prefix = run.saves.with_position(session, state.step, call, {"chooses_saves": is_chosen})
        else:
            prefix = run.saves.with_retries(lambda: call.save(call.path, call.number), call, False)
        if not prefix:
            return prefix
        series.saves, series.prefix, series.files = series.saves + 1, prefix, names.files_of(fs, prefix)
        if series is self._main(session, state):
            state.steps_unsaved = 0
        if state.steps:
            self.last_finite = prefix
            self.on_save(directory, was_cleared)
            run.ledger.record("checkpoint_saved", "Saved " + prefix, step=state.step)
            if self._link.supervised:
                sizes = [fs.stat(path).size for path in series.files if fs.is_local]
                digest = checkpoint_digest(prefix)
                self._link.loop_saved(LoopSave(prefix, state.step, series.files, sizes, digest, model_of(state)))
        return prefix

    def one_more_save(self, session: Any, state: SessionState) -> Tuple[Optional[SaveCall], Dict[str, Any]]:
        """A save of the current step as the script would make it, and what is known of its series."""
        series = self._main(session, state)
        if series is None:
            self._run.ledger.warn_once("The script has neither saved nor restored, so it is not known where to save.")
            return None, {}
        if state.moves_global_step:
            self._run.outcome.step = state.step = state.global_step(session) or state.step
        call, number = series.call, series.number_at(state.step)
        facts = {
            "is_periodic": series.is_periodic_at(state.step, self.was_looked_up(series.prefix)),
            "is_numbered_by_step": number is not None,
            "would_overwrite": bool(names.files_of(file_system(call.path), "{}-{}".format(call.path, number))),
        }
        return call._replace(number=number), facts

    def save_apart(self, call: SaveCall, state: SessionState) -> bool:
        directory = join(_directory_of(call.path), DIRECTORY, "preempted")
        prefix = join(directory, "{}-{}".format(names.split(call.path)[1], state.step))
        file_system(prefix).makedirs(directory)
        call.write(prefix)
        self.on_save(_directory_of(call.path), False)
        self._run.ledger.warn_once(
            "Step {:,} is saved apart, as {}. The script's own saves are not periodic and numbered by the step, so "
            "they may be its best models. To resume from this step, restore that path.".format(
                state.step, printable(prefix)
            )
        )
        return True

    def explained(self, error: BaseException) -> BaseException:
        """For weights or a step that are not finite."""
        if not isinstance(error, NonFiniteError) or error is self._run.outcome.verdict:
            return error
        last = self.last_finite
        message = "{}{} {} {}".format(
            error,
            "" if str(error).endswith(".") else ".",
            "The last finite checkpoint is {}.".format(printable(last)) if last else "There is no finite checkpoint.",
            DIVERGENCE_ADVICE,
        )
        return (DivergedError if last and self._link.supervised else NonFiniteError)(message)

    def _main(self, session: Any, state: SessionState) -> Optional[SaveSeries]:
        """The series that the script would resume from."""

        def rank(series: SaveSeries) -> Tuple[bool, bool, bool, int]:
            is_looked_up, is_numbered = self.was_looked_up(series.prefix), series.number_at(state.step) is not None
            return series.is_periodic_at(state.step, is_looked_up), is_numbered, is_looked_up, series.saves

        return max(attached_or_new(session, SaveSeriesSet).values(), key=rank, default=None)

    def _backup_in(self, directory: str) -> Optional[str]:
        root = self._link.spare_directory
        return root and os.path.join(root, content_key(os.fsencode(os.path.realpath(directory))))

    def _keep_backup(self, series: SaveSeries, call: SaveCall) -> None:
        """Under a supervisor, links keep the checkpoint that a save replaces, outside the script's directory."""
        backup_in = None if is_url(call.path) else self._backup_in(_directory_of(call.path))
        if backup_in and series.files and call.replaces_last:
            with contextlib.suppress(OSError):  # The temporary directory may be on another file system.
                last_good.keep(_OnlyLinks(), backup_in, series.prefix)


def _warn_of_directory(directory: str, is_fresh: bool) -> None:
    """In the log alone, since a ledger would be all that such a run leaves behind."""
    if resume.is_pattern(directory):
        LOGGER.warning("%s", resume.pattern_warning(directory))
    elif is_fresh and file_system(directory).exists(join(directory, "checkpoint")):
        message = "%s holds the checkpoints of an earlier run. This one has restored none, and saves over them."
        LOGGER.warning(message, printable(directory))


class _OnlyLinks(FileSystem):
    def copy(self, source: str, target: str) -> None:
        raise OSError("A backup is not worth a copy.")
