"""What was seen of a run that an error has ended, in the user's terms."""

import contextlib
from typing import TYPE_CHECKING, Any, Dict, Iterator, List, NamedTuple, Optional

import numpy as np

from resilient_train._errors import ResilientTrainError
from resilient_train._input.context import GraphInputs
from resilient_train._input.naming import identify
from resilient_train._text import SEEN, counted, listed, nodes_in, printable
from resilient_train._tf import graphs, sessions, tf
from resilient_train._tf.attached import attached_or_new
from resilient_train._tf.input_graphs import InputGraph
from resilient_train._tf.run_calls import RunCall, leaves

if TYPE_CHECKING:
    from resilient_train._training.run import Run

#: A fetched number that has grown by this factor has blown up.
_BLOWN_UP = 1000


class _Failure(NamedTuple):
    error: BaseException
    graph: Any
    holders: List[Any]
    #: The number of the step, if the run was one.
    step: Optional[int]


class Observations:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self._first: Dict[str, float] = {}
        self._last: Any = None
        self._failure: Optional[_Failure] = None

    def note_step(self, call: RunCall, results: Any) -> None:
        self._last = call.fetches, results
        if self._run.outcome.steps_done <= 2:  # Hooks fetch more in the first.
            self._first = {**_numbers(*self._last), **self._first}

    def note_failure(self, error: BaseException, graph: Any, holders: List[Any], step: Optional[int]) -> None:
        self._failure = _Failure(error, graph, holders, step)

    def explain(self, error: Optional[BaseException]) -> List[str]:
        """For the error that ends the run. One of TensorFlow's gets these sentences too."""
        if not isinstance(error, Exception) or SEEN in str(error):
            return []
        failure = self._failure
        lines: List[str] = []
        if failure and error is failure.error and not isinstance(error, ResilientTrainError):
            lines += _of_failed_run(failure)
        lines += [*_of_files(error), *self._of_losses()]
        if lines and isinstance(error, tf.errors.OpError):
            vars(error)["_message"] += SEEN + "\n".join(lines)
        return lines

    def _of_losses(self) -> Iterator[str]:
        for name, value in _numbers(*self._last).items() if self._last else ():
            first = self._first.get(name, 0.0)
            if first and abs(value) > _BLOWN_UP * max(abs(first), 1e-2):
                message = "{} had blown up, from {:.3g} at the first step to {:.3g}. If that is the loss, lower the "
                yield (message + "learning rate.").format(printable(name, 100), first, value)


def _numbers(fetches: Any, results: Any) -> Dict[str, float]:
    pairs = zip(leaves(fetches), leaves(results))
    return {str(getattr(fetch, "name", fetch)): float(each) for fetch, each in pairs if isinstance(each, np.floating)}


def _of_failed_run(failure: _Failure) -> Iterator[str]:
    context = attached_or_new(failure.graph, GraphInputs)
    pipelines = [each for each in map(context.pipeline_at, failure.holders) if each]
    if isinstance(failure.error, tf.errors.OutOfRangeError):
        for pipeline in pipelines:
            count = pipeline.progress.examples
            yield "The input has ended after {}.".format(counted(count, "example")) + (
                " Repeat it, or end the loop there." if count else " Check that there is one whole batch."
            )
    elif failure.step is not None:
        yield "It was step {:,}.".format(failure.step)
        for pipeline in () if _input_op(failure.error) else pipelines:
            form, tags = pipeline.info.form, pipeline.batches.last
            rows = form.table(tags) if form and tags is not None else ()
            names = [identify(pipeline.table.origins(form, row), [], "").name for row in rows[:3]]
            if any(names):
                message = (
                    "Its batch of {} begins with {}. No single example is at fault. Check the labels and the model."
                )
                yield message.format(len(rows), listed(names, 3))


def _input_op(error: BaseException) -> Any:
    """The op that an error has come out of, if that takes from an input."""
    graph = sessions.graph_that_raised(error) if isinstance(error, tf.errors.OpError) else None
    names = set(nodes_in(error))
    return (
        next((op for op in graph.get_operations() if op.name in names and graphs.is_input_op(op)), None)
        if graph
        else None
    )


def _of_files(error: BaseException) -> Iterator[str]:
    """TensorFlow 2 fails to decode the message of an error that quotes binary data."""
    op = None if isinstance(error, (ResilientTrainError, tf.errors.OutOfRangeError)) else _input_op(error)
    graph = sessions.graph_that_raised(error) if op is not None or isinstance(error, UnicodeDecodeError) else None
    with contextlib.suppress(ValueError):  # A graph of 2 GB has no definition.
        found = graph and InputGraph(graph)
        files = found.files() + found.patterns() if found else []
        if files:
            message = "It comes from the input, which reads {}. To find the example, run resilient-train check on that."
            yield message.format(listed(files))
