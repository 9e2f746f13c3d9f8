"""Where in its input each checkpoint was taken, and the way back there. ``docs/ledger.md`` has the file's format."""

import json
import os
import random
import time
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from resilient_train._files import join
from resilient_train._input.context import InputContext
from resilient_train._input.naming import identify
from resilient_train._ledger import Ledger, content_key
from resilient_train._ledger.events import DIRECTORY
from resilient_train._text import counted, describe_error
from resilient_train._tf import graphs, tf
from resilient_train._tf.datasets import fits_py_func
from resilient_train._user_files import file_system

_VERSION = 1
_MAX_POSITIONS = 200
_JITTER = random.Random()


class InputPosition:
    """Counts the batches that training takes. A new session starts its input anew, so as many are taken again."""

    def __init__(
        self, model_dir: str, ledger: Ledger, max_secs: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        #: The batches taken since the input's start, skipped ones included.
        self.taken = 0
        #: The numbers of the batches to leave out, from 1.
        self.skipped: Set[int] = set()
        #: Whether this session's input is where it would be without any fault.
        self.is_exact = True
        #: Whether each run of the session is a training step. If not, ``advance`` works out which are.
        self.every_run_counts = True
        self._fs, self._path = file_system(model_dir), join(model_dir, DIRECTORY, "position.json")
        self._ledger, self._max_secs, self._clock = ledger, max_secs, clock
        self._by_step: Dict[int, Tuple[int, int]] = {}  # The batches taken and the records read.
        self._behind = self._records_wanted = self._records_at_start = 0
        self._context: Optional[InputContext] = None
        self._pulls: Dict[Tuple[int, ...], List[Any]] = {}
        self._input: Optional[List[Any]] = None

    def start_session(self, context: InputContext, step: int, fell_back: bool) -> None:
        if self._context is None:
            self._context = context
            self._load(step, fell_back)
        self.is_exact = step in self._by_step
        if not self.is_exact:
            self._say("The input's position at step {:,} is not known, so it starts from its beginning.".format(step))
        self.taken, self._records_wanted = self._by_step.setdefault(step, (0, 0))
        self._behind, self._records_at_start = self.taken, context.records_read
        self._step = step

    def advance(self, session: Any, fetches: Any, poll: Callable[[], None]) -> None:
        """Before a run of ``fetches``: brings the input to the batch that is due, and counts that."""
        if not self.every_run_counts:
            pulls = self._pulls_of(session.graph, fetches)
            self._input = self._input or pulls
            if not pulls or pulls != self._input:
                return
        if self._behind:
            self._catch_up(session, self._pulls_of(session.graph, fetches), poll)
        while self.taken + 1 in self.skipped and self.is_exact:
            self._skip(session, self._pulls_of(session.graph, fetches))
        self.taken += 1

    def saving(self, step: int) -> None:
        assert self._context
        records = self._records_wanted if self._behind else self._context.records_read - self._records_at_start
        earlier = sorted(item for item in self._by_step.items() if item[0] < step)[-_MAX_POSITIONS:]
        self._by_step = dict(earlier + [(step, (self.taken, records))])
        self._store(finished=False)

    def finish(self) -> None:
        """The next call starts its input from the beginning, as it does without this library."""
        if self._context:
            self._store(finished=True)
        elif self._read():
            self._write(dict(self._read(), finished=True))

    def _files_key(self) -> str:
        assert self._context
        return content_key(*sorted(os.fsencode(os.path.basename(path)) for path in self._context.expected_files))

    def _read(self) -> Dict[str, Any]:
        try:
            stored = json.loads(self._fs.read(self._path).decode())
        except (OSError, ValueError):
            return {}
        return stored if isinstance(stored, dict) and stored.get("v") == _VERSION else {}

    def _load(self, step: int, fell_back: bool) -> None:
        stored = self._read()
        self._by_step = {step: (0, 0)}
        if step and stored.get("files") == self._files_key() and (fell_back or not stored.get("finished")):
            try:
                self._by_step = {int(key): (int(a), int(b)) for key, (a, b) in stored["positions"].items()}
                self.skipped = {int(number) for number in stored["skipped"]}
            except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
                self._by_step = {}

    def _store(self, finished: bool) -> None:
        facts = {"files": self._files_key(), "positions": self._by_step, "skipped": sorted(self.skipped)}
        self._write(dict(facts, v=_VERSION, finished=finished))

    def _write(self, content: Dict[str, Any]) -> None:
        try:
            self._fs.write(self._path, json.dumps(content).encode())
        except OSError as error:
            self._ledger.warn_once("The input's position cannot be stored. " + describe_error(error).split("'")[0])

    def _pulls_of(self, graph: Any, fetches: Any) -> List[Any]:
        ops = graphs.ops_of(graph, graphs.flat_fetches(fetches))
        key = tuple(map(id, ops))
        if key not in self._pulls:
            found = [
                op for op in graphs.ops_before(ops, graphs.is_pull) if graphs.is_pull(op) and not op.control_inputs
            ]
            self._pulls[key] = sorted(found, key=lambda op: op.name)
        return self._pulls[key]

    def _catch_up(self, session: Any, pulls: List[Any], poll: Callable[[], None]) -> None:
        behind, self._behind = self._behind, 0
        if any(op.type == "DeserializeIterator" for op in session.graph.get_operations()):
            return  # The checkpoint has restored the iterator.
        is_fed = any(op.type.startswith("Placeholder") for op in graphs.ops_before(pulls))
        if not pulls or is_fed or any(map(graphs.in_control_flow, pulls)):
            self.is_exact = False
            if pulls:
                self._say("The input is fed or read in a loop, so it cannot be moved on. It starts from its beginning.")
            return
        started, done = self._clock(), 0
        # An input that is too slow stops at a random point, so that each recovery trains on other examples.
        short_secs = self._max_secs * _JITTER.uniform(0.1, 0.5)
        options = tf.RunOptions(timeout_in_ms=int(1000 * max(self._max_secs, 1)))
        has_queue = not all("Iterator" in op.type for op in pulls)
        try:
            while done < behind:
                poll()
                spent = self._clock() - started
                if spent > self._max_secs or (spent > short_secs and spent * behind > self._max_secs * max(done, 1)):
                    break
                session.run(pulls, options=options if has_queue else None)
                done += 1
        except tf.errors.DeadlineExceededError:
            pass
        except tf.errors.OutOfRangeError as error:
            assert self._context
            self._context.check()
            self._by_step, self.skipped = {self._step: (0, 0)}, set()
            message = "The input ended after {} of the {:,} that were trained on, so it has changed. It starts anew."
            raise tf.errors.AbortedError(
                None, None, message.format(counted(done, "batch", "batches"), behind)
            ) from error
        self.is_exact = done == behind and not has_queue
        self._report(done, behind, self._max_secs - (self._clock() - started))

    def _report(self, done: int, behind: int, secs_left: float) -> None:
        assert self._context
        if done == behind:
            how = "exactly" if self.is_exact else "roughly, since queues do not repeat their order"
            message = "The input goes on after batch {:,}: {}.".format(behind, how)
            self._ledger.record("input_resumed", message, batches=behind, exact=self.is_exact)
            return
        missing = self._records_wanted - (self._context.records_read - self._records_at_start)
        fast_forwards = self._context.start_fast_forward(missing, secs_left * _JITTER.uniform(0.3, 1))
        self._records_at_start -= max(0, missing)
        self._say(
            "The input's position cannot be restored within Policy.max_catch_up_secs ({:g} s): {:,} of {} were taken "
            "again. {}".format(
                self._max_secs,
                done,
                counted(behind, "batch", "batches"),
                "Records are passed over unparsed to get near it."
                if fast_forwards
                else "It goes on from this random point.",
            )
        )

    def _skip(self, session: Any, pulls: List[Any]) -> None:
        values = session.run([pulls, [tensor for op in pulls for tensor in op.outputs if fits_py_func(tensor)]])[1]
        self.taken += 1
        title = "batch {:,} of the input".format(self.taken)
        identity = identify(b"", -1, values, lambda path, offset: None, title, max_names=64)
        message = "{}: this made the model non-finite twice, so it is skipped."
        name = title if identity.name == title else "{} ({})".format(title, identity.name)
        key = content_key(b"skipped_batch", title.encode(), *identity.content)
        self._ledger.record("skipped_batch", message.format(name), key, identity.copies, name=name, batch=self.taken)

    def _say(self, message: str) -> None:
        self._ledger.record("warning", message)
