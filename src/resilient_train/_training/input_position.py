"""Where in its input each checkpoint was taken, and the way back there.

The examples that a checkpoint has trained on are left out. Where they are not known, the batches are taken again.
"""

import json
import os
import random
import time
from typing import Any, Callable, Dict, List, Optional, Set, Tuple

from resilient_train._input.context import InputContext
from resilient_train._input.naming import identify
from resilient_train._input.pipeline import delivery_at
from resilient_train._ledger import Ledger, content_key
from resilient_train._text import counted
from resilient_train._tf import graphs, tf
from resilient_train._tf.functions import fits_py_func
from resilient_train._training.position_files import PositionFiles

MAX_POSITIONS = 200
_JITTER = random.Random()


class InputPosition:
    """Follows what training takes from its input. A new session starts that anew, and this moves it on."""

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
        self._files = PositionFiles(model_dir, ledger)
        self._ledger, self._max_secs, self._clock = ledger, max_secs, clock
        self._by_step: Dict[int, int] = {}
        self._behind = 0
        self._context: Optional[InputContext] = None
        self._pulls: Dict[Tuple[int, ...], List[Any]] = {}
        self._input: Optional[List[Any]] = None
        #: Those that the steps read. None before the first step of a session, and empty if they cannot be followed.
        self._pipelines: Optional[List[Any]] = None
        self._is_replay_slow = not max_secs
        #: Those that end in queues. They are moved on before their runners start, if that is still possible.
        self._queued: List[Any] = []
        self._followed: List[Any] = []
        self._can_leave_out = False
        self._resumed: Optional[Tuple[str, Dict[str, Any]]] = None
        self._examples = 0
        #: Stands for the files and the pipelines.
        self._key = ""

    def start_session(self, context: InputContext, step: int, fell_back: bool) -> None:
        self._prepare(context, step, fell_back)
        self.is_exact = step in self._by_step
        if not self.is_exact:
            self._say("The input's position at step {:,} is not known, so it starts from its beginning.".format(step))
        self._behind = self.taken = self._by_step.setdefault(step, 0)
        self._step, self._pipelines, self._examples = step, None, 0
        self._queued = [each for each in context.pipelines if each.is_queued]
        self._followed = [each for each in self._queued if not each.has_begun]
        for pipeline in self._followed:
            pipeline.track(None, False)
        stored = self._stored(self._behind) if self._behind and self._followed == self._queued else {}
        self._can_leave_out, self._resumed = False, None
        if stored.get("queues"):
            self._leave_out([self._queued[number] for number in stored["queues"]], stored)

    def advance(self, session: Any, fetches: Any, poll: Callable[[], None]) -> None:
        """Before a run of ``fetches``: brings the input to the batch that is due, and counts that."""
        if not self.every_run_counts:
            pulls = self._pulls_of(session.graph, fetches)
            self._input = self._input or pulls
            if not pulls or pulls != self._input:
                return
        if self._pipelines is None:
            self._move_on(session, self._pulls_of(session.graph, fetches), poll)
        while self.taken + 1 in self.skipped and self.is_exact:
            self._skip(session, self._pulls_of(session.graph, fetches))
        self.taken += 1

    def saving(self, step: int) -> None:
        """Is called before the checkpoint is written, so that a kill in between leaves none without its position."""
        earlier = sorted(item for item in self._by_step.items() if item[0] < step)[-MAX_POSITIONS:]
        self._by_step = dict(earlier + [(step, self.taken)])
        if self._pipelines is not None:
            trained = [pipeline.trained() for pipeline in self._pipelines]
            examples = self._examples + sum(pipeline.examples for pipeline in self._pipelines)
            content = {"input": self._key, "batches": self.taken, "examples": examples, "pipelines": trained}
            content["queues"] = [self._queued.index(each) for each in self._pipelines if each.is_queued]
            self._files.store_examples(step, dict(content, digest=_digest(content)))
        self._store(finished=False)

    def finish(self) -> None:
        """The next call starts its input from the beginning, as it does without this library."""
        if self._context:
            self._store(finished=True)
        elif self._files.counts():
            self._files.store_counts(dict(self._files.counts(), finished=True))

    def stepped(self, step: Optional[int]) -> None:
        """Is called after each step that has worked."""

    def _prepare(self, context: InputContext, step: int, fell_back: bool) -> None:
        if self._context is None:
            parts = {pipeline.outline.fingerprint for pipeline in context.pipelines} | context.expected_files
            self._context, self._key = context, content_key(*sorted(map(os.fsencode, parts)))
            self._load(step, fell_back)

    def _files_key(self) -> str:
        assert self._context
        return content_key(*sorted(os.fsencode(os.path.basename(path)) for path in self._context.expected_files))

    def _load(self, step: int, fell_back: bool) -> None:
        stored = self._files.counts()
        self._by_step = {step: 0}
        if not step or (stored.get("finished") and not fell_back):
            return
        if not stored:
            self._by_step = {} if self._files.has_counts() else self._by_step
        elif stored["input"] != self._key if "input" in stored else stored.get("files") != self._files_key():
            self._say("The input's position was stored for other files or another pipeline, so it is not applied.")
        else:
            try:
                self._by_step = {int(key): int(batches) for key, (batches, _) in stored["positions"].items()}
                self.skipped = {int(number) for number in stored["skipped"]}
            except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
                self._by_step = {}

    def _store(self, finished: bool) -> None:
        positions = {step: (batches, 0) for step, batches in self._by_step.items()}
        keys = {"files": self._files_key(), "input": self._key}
        self._files.store_counts(dict(keys, positions=positions, skipped=sorted(self.skipped), finished=finished))

    def _move_on(self, session: Any, pulls: List[Any], poll: Callable[[], None]) -> None:
        """Before the first step of a session."""
        assert self._context
        deliveries = [delivery_at(self._context, pull) for pull in pulls]
        found = list(dict.fromkeys(each.pipeline for each in deliveries if each))
        are_queued = all(each in self._followed for each in found)
        can_follow = all(deliveries) and (are_queued or not any(each.has_begun or each.is_queued for each in found))
        pipelines = self._pipelines = found if can_follow else []
        if not are_queued:
            stored = self._stored(self._behind) if self._behind else {}
            self._leave_out(pipelines, stored if len(stored.get("pipelines", ())) == len(pipelines) > 0 else {})
        behind, self._behind = self._behind, 0
        if behind:
            if pipelines and not self._can_leave_out and not all(each.outline.is_deterministic for each in pipelines):
                why = next(filter(None, (each.obstacle for each in pipelines)), "their list is missing or damaged")
                self._say(
                    "The examples that were trained on cannot be left out, since {}. As the input has no fixed order, "
                    "some of this epoch's may come twice, and others not at all.".format(why)
                )
            self._catch_up(session, pulls, poll, behind)

    def _leave_out(self, pipelines: List[Any], stored: Dict[str, Any]) -> None:
        """Has the pipelines followed. Unless a replay is better or the only way, no batches are behind afterwards."""
        states = stored.get("pipelines", [None] * len(pipelines))
        is_known = bool(stored) and all(state["sources"] is not None for state in states)
        self._can_leave_out = is_known and not any(each.obstacle for each in pipelines)
        keeps_batches = not any(each.prefers_replay for each in pipelines)
        leaves_out = self._can_leave_out and (keeps_batches or self._is_replay_slow)
        for pipeline, state in zip(pipelines, states):
            pipeline.track(state, leaves_out, self._max_secs * keeps_batches, self._on_order_lost)
        if leaves_out:
            behind, self._behind, self._examples = self._behind, 0, stored["examples"]
            self.is_exact = keeps_batches and all(each.outline.is_deterministic for each in pipelines)
            message = "The input goes on after batch {:,}, without the {} that were trained on."
            facts = {"batches": behind, "how": "left_out", "examples": self._examples}
            self._resumed = message.format(behind, counted(self._examples, "example")), facts

    def _on_order_lost(self) -> None:
        if self.is_exact:
            self.is_exact = False
            self._say(
                "The epochs that are over cannot pass the input's shuffle within Policy.max_catch_up_secs. Each "
                "example is still trained on once an epoch, but in another order than without the fault."
            )

    def after_first_batch(self) -> None:
        """Only when a batch has come is it known whether the order was kept."""
        if self._resumed:
            (message, facts), self._resumed = self._resumed, None
            self._ledger.record("input_resumed", message, exact=self.is_exact, **facts)

    def _stored(self, batches: int) -> Dict[str, Any]:
        """The examples of the restored step. Empty unless they are whole, and belong to this input and position."""
        stored = self._files.examples(self._step)
        content = {key: stored.get(key) for key in ("input", "batches", "examples", "pipelines", "queues")}
        fits = stored.get("digest") == _digest(content) and (stored["input"], stored["batches"]) == (self._key, batches)
        return stored if fits and all(number < len(self._queued) for number in stored["queues"]) else {}

    def _pulls_of(self, graph: Any, fetches: Any) -> List[Any]:
        ops = graphs.ops_of(graph, graphs.flat_fetches(fetches))
        key = tuple(map(id, ops))
        if key not in self._pulls:
            found = [op for op in graphs.ops_before(ops, graphs.is_pull) if graphs.is_free_pull(op)]
            self._pulls[key] = sorted(found, key=lambda op: op.name)
        return self._pulls[key]

    def _catch_up(self, session: Any, pulls: List[Any], poll: Callable[[], None], behind: int) -> None:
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
            self._by_step, self.skipped, self._pipelines = {self._step: 0}, set(), None
            self._store(finished=False)
            message = "The input ended after {} of the {:,} that were trained on, so it has changed. It starts anew."
            raise tf.errors.AbortedError(
                None, None, message.format(counted(done, "batch", "batches"), behind)
            ) from error
        if done < behind and self._can_leave_out:
            self._is_replay_slow = True
            message = "The batches cannot be taken again within Policy.max_catch_up_secs, so random draws will differ."
            raise tf.errors.AbortedError(None, None, message)
        keeps_order = bool(self._pipelines) and all(each.outline.is_deterministic for each in self._pipelines or ())
        self.is_exact = done == behind and (keeps_order or not has_queue)
        self._report(done, behind)

    def _report(self, done: int, behind: int) -> None:
        if done == behind:
            how = "exactly" if self.is_exact else "roughly, since queues do not repeat their order"
            message = "The input goes on after batch {:,}: {}.".format(behind, how)
            self._ledger.record("input_resumed", message, batches=behind, exact=self.is_exact, how="replayed")
            return
        message = (
            "The input's position cannot be restored within Policy.max_catch_up_secs ({:g} s): {:,} of {} were taken "
            "again. It goes on from there, so the others are trained on again."
        )
        self._say(message.format(self._max_secs, done, counted(behind, "batch", "batches")))

    def _skip(self, session: Any, pulls: List[Any]) -> None:
        values = session.run([pulls, [tensor for op in pulls for tensor in op.outputs if fits_py_func(tensor)]])[1]
        self.taken += 1
        title = "batch {:,} of the input".format(self.taken)
        identity = identify([], values, title, max_names=64)
        message = "{}: this made the model non-finite twice, so it is skipped."
        name = title if identity.name == title else "{} ({})".format(title, identity.name)
        key = content_key(b"skipped_batch", title.encode(), *identity.content)
        self._ledger.record("skipped_batch", message.format(name), key, identity.copies, name=name, batch=self.taken)

    def _say(self, message: str) -> None:
        self._ledger.record("warning", message)


def _digest(content: Dict[str, Any]) -> str:
    return content_key(json.dumps(json.loads(json.dumps(content)), sort_keys=True).encode())
