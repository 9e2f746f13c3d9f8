"""The checkpoints of a hand-written loop: those that it looks up, restores and saves."""

import contextlib
import os
from typing import Any, List, Optional, Sequence, Set, Tuple

from resilient_train._checkpoints import last_good, names, resume
from resilient_train._checkpoints.lookup import Lookups
from resilient_train._files import FileSystem, is_url, join
from resilient_train._ledger import content_key
from resilient_train._ledger.log import LOGGER
from resilient_train._roles import Role
from resilient_train._supervisor.link import LoopSave
from resilient_train._text import printable
from resilient_train._tf.attached import attached_or_new
from resilient_train._training.loop_ledger import LoopLedger
from resilient_train._training.loop_saves import Counts, SaveCall, SaveSeries, SaveSeriesSet, digest
from resilient_train._training.loop_session import LoopSession
from resilient_train._training.run import Run
from resilient_train._user_files import file_system


def _directory_of(path: str) -> str:
    return names.split(path)[0] or "."


class LoopCheckpoints:
    def __init__(self, run: Run, ledger: LoopLedger) -> None:
        self._run, self._ledger, self._link = run, ledger, run.link
        self._lookups = Lookups(ledger, run.policy)
        self._object: Tuple[Any, str] = (None, "")
        self._clears_directory = self._has_saved = False
        #: Whether the script has asked for a directory's newest checkpoint.
        self.has_looked = False
        #: One that this run has saved or resumed from.
        self.last_finite: Optional[str] = None

    def newest_valid(self, directory: str, weights: Set[str]) -> Optional[List[str]]:
        """See ``Lookups``."""
        self.has_looked = True
        with self._link.activity("starting"):
            is_own = self._link.has_saved_in(directory)
            return self._lookups.newest_valid(directory, weights, self._spare_in(directory) if is_own else None)

    def valid_among(self, listed: Sequence[str]) -> Optional[List[str]]:
        """See ``Lookups``."""
        self.has_looked = True
        with self._link.activity("starting"):
            return self._lookups.valid_among(listed)

    def was_looked_up(self, prefix: Optional[str]) -> bool:
        return prefix is not None and self._lookups.was_asked_for(_directory_of(prefix))

    def restored(self, session: Any, call: SaveCall, prefix: str) -> None:
        """``call`` would save beside the checkpoint. That is of use only if the script trains the same model there."""
        fs = file_system(prefix)
        if fs.exists(join(_directory_of(prefix), "checkpoint")):
            series = attached_or_new(session, SaveSeriesSet).setdefault(call.path, SaveSeries(call))
            series.prefix = series.prefix or prefix

    def restores_object(self, checkpoint: Any, prefix: str) -> None:
        self._object = checkpoint, prefix

    def begin(self, session: Any, state: LoopSession) -> None:
        """Before a session's first step."""
        state.begin(session, self._resumed_step(state))
        self._link.loop_begins(state.model, state.has_resumed)
        origin, all_series = state.origins.origin(), attached_or_new(session, SaveSeriesSet)
        whole = origin.checkpoint if origin and origin.share == 1 else None
        if whole and (state.has_resumed or self.was_looked_up(whole)):
            self.last_finite = whole
        (checkpoint, prefix), self._object = self._object, (None, "")
        if whole == prefix:
            call = SaveCall(
                None, names.basename_of(prefix), None, lambda path, _: _save_object(checkpoint, path, session)
            )
            self.restored(session, call, prefix)
        for path, series in list(all_series.items()):
            if series.prefix == whole or series.saves:
                series.add(series.call, self._counts(session, state))
            else:
                del all_series[path]

    def save(self, session: Any, state: LoopSession, call: SaveCall) -> Optional[str]:
        directory, fs = _directory_of(call.path), file_system(call.path)
        series = attached_or_new(session, SaveSeriesSet).setdefault(call.path, SaveSeries(call))
        left_last_alone = all(map(fs.exists, series.files)) if series.files else None
        self._clears_directory |= left_last_alone is False
        if not state.steps:
            self._resumed_step(state)
        self._link.loop_saves(directory, state.has_resumed)
        if not self._has_saved:
            self._has_saved = True
            _warn_of_directory(directory, is_fresh=not (state.origins.checkpoints or self._link.relaunched))
        if state.steps:
            self._link.enter(directory, str(Role.expected() or Role.in_cluster(False, False)), has_ledger=False)
        self._lookups.before_save(directory)
        self._keep_spare(series, call)
        prefix = self._run.save_with_retries(lambda: call.save(call.path, call.number), call.saver, call.path, False)
        if not prefix:
            return prefix
        series.saves, series.prefix, series.files = series.saves + 1, prefix, names.files_of(fs, prefix)
        series.add(call, self._counts(session, state))
        if series is attached_or_new(session, SaveSeriesSet).main():
            state.steps_unsaved = 0
        if state.steps:
            self.last_finite = prefix
            self._ledger.saved_in(directory, left_last_alone)
            self._ledger.record("checkpoint_saved", "Saved " + prefix, step=state.step)
            if self._link.supervised:
                sizes = [fs.stat(path).size for path in series.files if fs.is_local]
                save = LoopSave(prefix, state.step, series.files, sizes, digest(fs, prefix), state.model)
                self._link.loop_saved(save)
        return prefix

    def one_more_save(self, session: Any, state: LoopSession) -> Optional[SaveCall]:
        """A save of the current step as the script would make it. It destroys no checkpoint of the script's."""
        series = attached_or_new(session, SaveSeriesSet).main()
        if series is None:
            self._ledger.warn_once("The script has neither saved nor restored, so it is not known where to save.")
            return None
        call, fs = series.call, file_system(series.prefix)
        number = call.number_now() if call.number_now else series.number_at(self._counts(session, state))
        if call.overwrites and not (series.saves or state.has_resumed):  # It may be a pretrained model.
            return call._replace(number=state.step, overwrites=False)
        if number is not None and names.files_of(fs, "{}-{}".format(call.path, number)):
            return call._replace(path=call.path.replace(names.PREEMPTED, "") + names.PREEMPTED, number=number)
        if _replaces_last(call) and not self._clears_directory:  # It may be the best so far.
            last_good.keep(fs, _directory_of(call.path), series.prefix)
            kept = last_good.find(fs, _directory_of(call.path)) or ""
            LOGGER.warning(
                "The save at SIGTERM replaces %s, which is kept as %s.", printable(series.prefix), printable(kept)
            )
        return call._replace(number=number)

    def _counts(self, session: Any, state: LoopSession) -> Counts:
        state.correct_step(session)
        return Counts(state.global_step(session), state.step, state.steps)

    def _resumed_step(self, state: LoopSession) -> Optional[int]:
        """Finds out whether the session has restored what an earlier launch saved, wherever that is now."""
        prefixes = state.origins.checkpoints if self._link.relaunched else ()
        steps = [self._link.saved_earlier(digest(file_system(prefix), prefix)) for prefix in prefixes]
        known = [step for step in steps if step is not None]
        # A launch may die between a save and its report, and a lookup may fall back to an earlier run's checkpoint.
        is_newest = any(self.was_looked_up(p) and self._link.has_saved_in(_directory_of(p)) for p in prefixes)
        state.has_resumed = bool(known) or is_newest
        return max(known, default=None)

    def _spare_in(self, directory: str) -> Optional[str]:
        root = self._link.spare_directory
        return root and os.path.join(root, content_key(os.fsencode(os.path.realpath(directory))))

    def _keep_spare(self, series: SaveSeries, call: SaveCall) -> None:
        """Under a supervisor, links keep the checkpoint that a save replaces, outside the script's directory."""
        spare_in = None if is_url(call.path) else self._spare_in(_directory_of(call.path))
        if spare_in and series.files and _replaces_last(call):
            with contextlib.suppress(OSError):  # The temporary directory may be on another file system.
                last_good.keep(_ONLY_LINKS, spare_in, series.prefix)


def _warn_of_directory(directory: str, is_fresh: bool) -> None:
    """In the log alone, since a ledger would be all that such a run leaves behind."""
    if resume.is_pattern(directory):
        LOGGER.warning("%s", resume.pattern_warning(directory))
    elif is_fresh and file_system(directory).exists(join(directory, "checkpoint")):
        message = "%s holds the checkpoints of an earlier run. This one has restored none, and saves over them."
        LOGGER.warning(message, printable(directory))


def _save_object(checkpoint: Any, path: str, session: Any) -> str:
    with session.as_default(), session.graph.as_default():
        return checkpoint.save(path)


def _replaces_last(call: SaveCall) -> bool:
    return call.overwrites or getattr(getattr(call.saver, "saver_def", None), "max_to_keep", 0) == 1


class _OnlyLinks(FileSystem):
    def copy(self, source: str, target: str) -> None:
        raise OSError("A spare checkpoint is not worth a copy.")


_ONLY_LINKS = _OnlyLinks()
