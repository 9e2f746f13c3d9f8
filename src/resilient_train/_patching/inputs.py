"""All input guards together, for one ``input_fn`` or for a block."""

import contextlib
import os
from typing import Any, Callable, Dict, Iterator, Optional

from resilient_train._errors import ResilientTrainError
from resilient_train._input.context import GraphInputs
from resilient_train._patching.datasets import DATASETS, InputScope
from resilient_train._patching.queues import QUEUES
from resilient_train._policy import Policy
from resilient_train._supervisor.crash_notes import has_crashed_before
from resilient_train._tf import datasets
from resilient_train._tf.core import argument_names


@contextlib.contextmanager
def guarding(scope: Optional[InputScope], all_threads: bool = False) -> Iterator[None]:
    with DATASETS.active(scope, all_threads), QUEUES.active(scope, all_threads):
        yield


def guarded(
    input_fn: Callable[..., Any],
    validate: Optional[Callable[..., Any]] = None,
    model_dir: Optional[str] = None,
    policy: Optional[Policy] = None,
    before: Callable[[], None] = lambda: None,
) -> Callable[..., Any]:
    """An ``input_fn`` that takes all that an Estimator offers, and passes on what the user's own takes."""
    accepted = argument_names(input_fn)

    def call(offered: Dict[str, Any], others: Dict[str, Any]) -> Any:
        before()
        given = {name: value for name, value in offered.items() if name in accepted and value is not None}
        directory = model_dir or getattr(offered["config"], "model_dir", None)
        context = GraphInputs.of_graph(policy, directory and os.fsdecode(directory))
        if offered["mode"] and not context.managed:
            context.set_mode(offered["mode"])
        if (offered["mode"] == "infer" and not has_crashed_before()) or not context.policy.guard_input:
            with guarding(None):
                return input_fn(**given, **others)
        return _build(InputScope(lambda: context, validate), lambda: input_fn(**given, **others))

    # TensorFlow 1.12 cannot inspect a function that has annotations.
    return lambda mode=None, params=None, config=None, input_context=None, **others: call(
        {"mode": mode, "params": params, "config": config, "input_context": input_context}, others
    )


def _build(scope: InputScope, input_fn: Callable[[], Any]) -> Any:
    with guarding(scope):
        result = input_fn()
        if datasets.is_dataset(result) and datasets.SUPPORTED:
            result = scope.finished(result)
    if scope.validate and not scope.has_validated:
        raise ResilientTrainError(
            "validate= would check nothing: the input_fn has no point at which single examples pass, before "
            "Dataset.batch, tf.train.batch or their kin. Call the check inside the input_fn instead."
        )
    return result
