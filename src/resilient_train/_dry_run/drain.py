"""Reads an input to its end, in a session of its own."""

import contextlib
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._diagnosis.kinds import gist, kind_of
from resilient_train._dry_run.one_pass import Pass
from resilient_train._dry_run.reporter import Reporter
from resilient_train._errors import UsageError
from resilient_train._input.context import GraphInputs
from resilient_train._input.queue_pipeline import tag_queues
from resilient_train._text import counted, describe_error, message_and_node
from resilient_train._tf import graphs, tf
from resilient_train._training import briefing

#: An input whose end is not known is read as far as the run would, within these limits.
_FEWEST_BATCHES, _BATCHES_WITHOUT_STEPS = 1000, 100000
_MAX_FAILURES_IN_A_ROW, _MAX_NOTED = 100, 1000


class Input(NamedTuple):
    """Of the default graph."""

    #: The tensors and the ops that the model gets at each step.
    fetches: List[Any]
    #: The steps that the script would train for, if it says.
    steps: Optional[int]
    config: Any
    #: Initialises what TensorFlow's collections do not name. It gets the session and the coordinator.
    start: Callable[[Any, Any], None]
    #: Does so with the script's own code, which may need the model. It is only called if the input asks for it.
    start_by_script: Callable[[Any, Any], None]
    init_feed_dict: Any = None


class Drain:
    def __init__(self, source: Input, reporter: Reporter) -> None:
        self._source, self._reporter = source, reporter
        self._context = GraphInputs.of_graph()
        self._graph = tf.get_default_graph()
        self._coordinator = tf.train.Coordinator()
        self._is_started_by_script = False
        self._noted = 0

    def run(self) -> None:
        """Raises what stops the input, and ``UsageError`` for one that only runs with the rest of its script."""
        source, context = self._source, self._context
        pulls = _pulls_behind(source.fetches)
        tag_queues(context, self._graph)
        holders = [op.inputs[0].op if op.type.startswith("IteratorGetNext") else op for op in pulls]
        self._reporter.brief(briefing.of_input_alone(self._graph, holders))
        context.configure(context.policy.replace(max_bad_fraction=1), None)
        checks = {
            tensor.name: tf.reduce_all(tf.is_finite(tensor))
            for tensor in source.fetches
            if isinstance(tensor, tf.Tensor) and tensor.dtype.is_floating
        }
        self._session = self._new_session()
        limit = None
        if Pass.of(self._graph).has_generator or not pulls or any(map(_is_endless, _runners(self._graph))):
            limit = max(source.steps or _BATCHES_WITHOUT_STEPS, _FEWEST_BATCHES) if pulls else _FEWEST_BATCHES
        has_ended = self._read([getattr(each, "op", each) for each in source.fetches], checks, limit)
        for pull in pulls if has_ended and len(pulls) > 1 else ():  # The others may be longer than the first to end.
            has_ended &= self._read([pull], {}, limit)
        if not has_ended:
            message = "it is not known where the input ends, so it was read for {} only"
            self._reporter.add("not_checked", message.format(counted(self._reporter.batches, "batch", "batches")))
        elif not self._reporter.batches:
            kind = "no_batch" if Pass.of(self._graph).repeats else "input_stops"
            self._reporter.add(kind, "one pass through the input gave no batch")
        if Pass.of(self._graph).may_end_early:
            message = "streams that repeat on their own are zipped, so the pass ended with the shortest of them"
            self._reporter.add("not_checked", message)

    def _new_session(self) -> Any:
        config = tf.ConfigProto()
        if self._source.config is not None:
            config.CopyFrom(self._source.config)
        config.allow_soft_placement = config.gpu_options.allow_growth = True
        config.ClearField("device_filters")
        session = tf.Session(config=config)
        with self._context.real_errors():
            session.run(tf.global_variables_initializer(), self._source.init_feed_dict)
            session.run(tf.local_variables_initializer())
            session.run(tf.tables_initializer())
            self._source.start(session, self._coordinator)
        for runner in _runners(self._graph):
            runner.create_threads(session, self._coordinator, daemon=True, start=True)
        return session

    def _read(self, ops: Sequence[Any], checks: Dict[str, Any], limit: Optional[int]) -> bool:
        """Whether it came to the end."""
        failures = 0
        while limit is None or self._reporter.batches < limit:
            place = "batch {:,}".format(self._reporter.batches + 1)
            try:
                with self._context.real_errors():
                    are_finite = self._session.run([ops, checks])[1]
            except tf.errors.OpError as error:
                self._coordinator.raise_requested_exception()
                if isinstance(error, tf.errors.OutOfRangeError):
                    return True
                if self._starts_by_script(error):
                    continue
                failures += 1
                is_data = diagnose(Symptom.of(error, Phase.EXAMPLE)).verdict is Verdict.SKIP
                if not is_data or failures >= _MAX_FAILURES_IN_A_ROW:
                    raise
                kind = kind_of(describe_error(error))
                self._note(kind.code if kind else "fails_in_pipeline", gist(describe_error(error)), place)
            else:
                failures = 0
                for name in sorted(name for name in are_finite if not are_finite[name]):
                    self._note("not_finite_batch", "{} holds NaN or infinity".format(name), place)
            self._reporter.count_batch()
        return False

    def _starts_by_script(self, error: Exception) -> bool:
        is_unstarted = isinstance(error, tf.errors.FailedPreconditionError) and "initialized" in str(error)
        if is_unstarted and not self._is_started_by_script:
            self._is_started_by_script = True
            with contextlib.suppress(Exception):  # The input says so again if that was needed.
                self._source.start_by_script(self._session, self._coordinator)
            return True
        if is_unstarted or "You must feed a value" in message_and_node(error)[0]:
            message = "The input cannot be read without the training loop, which feeds or starts it. "
            raise UsageError(message + describe_error(error, 600))
        return False

    def _note(self, kind: str, message: str, place: str) -> None:
        self._noted += 1
        if self._noted <= _MAX_NOTED:
            self._reporter.add(kind, message, place)
        elif self._noted == _MAX_NOTED + 1:
            self._reporter.add("not_checked", "only the first {:,} faulty batches are listed".format(_MAX_NOTED))


def _pulls_behind(fetches: Sequence[Any]) -> List[Any]:
    ops = graphs.ops_before([getattr(each, "op", each) for each in fetches], graphs.is_input_op)
    return [op for op in ops if graphs.is_input_op(op) and not graphs.in_control_flow(op)]


def _runners(graph: Any) -> List[Any]:
    return graph.get_collection(tf.GraphKeys.QUEUE_RUNNERS)


def _is_endless(runner: Any) -> bool:
    """It takes from no other queue and counts no epochs, as one that a ``py_func`` fills."""
    ops = graphs.ops_before([getattr(op, "op", op) for op in runner.enqueue_ops], graphs.is_input_op)
    return not any(graphs.is_input_op(op) or op.type.endswith(("CountUpTo", "Placeholder")) for op in ops)
