"""The first entry point: wrap one call of an Estimator."""

import os
from typing import Any, Callable, Optional, Sequence

from resilient_train._files import PathLike
from resilient_train._ledger import Report
from resilient_train._patching import inputs
from resilient_train._patching.estimator import ESTIMATOR
from resilient_train._patching.scope import ProtectionScope
from resilient_train._patching.sessions import scope_for_call
from resilient_train._policy import Policy, resolve
from resilient_train._tf.core import estimator_api


def _scope(estimator: Any, policy: Optional[Policy]) -> ProtectionScope:
    estimator_api()  # It says so if this TensorFlow has none.
    if not any(kind.__name__ == "Estimator" and "learn" not in kind.__module__ for kind in type(estimator).__mro__):
        raise TypeError("The first argument must be a tf.estimator.Estimator, not {!r}.".format(estimator))
    return scope_for_call(policy)


def train(
    estimator: Any,
    input_fn: Callable[..., Any],
    hooks: Optional[Sequence[Any]] = None,
    steps: Optional[int] = None,
    max_steps: Optional[int] = None,
    saving_listeners: Optional[Sequence[Any]] = None,
    *,
    policy: Optional[Policy] = None,
) -> Report:
    """``estimator.train``, protected. The arguments are its own.

    Raises:
        ResilientTrainError: The run cannot go on. A bug in the model or the input comes through as it is.
    """
    scope = _scope(estimator, policy)
    with ESTIMATOR.active(scope):
        estimator.train(input_fn, hooks=hooks, steps=steps, max_steps=max_steps, saving_listeners=saving_listeners)
    if not scope.reports:
        raise TypeError(
            "{}.train does not call Estimator.train, so it ran unprotected.".format(type(estimator).__name__)
        )
    return scope.reports[-1]


def train_and_evaluate(estimator: Any, train_spec: Any, eval_spec: Any, *, policy: Optional[Policy] = None) -> Any:
    """``tf.estimator.train_and_evaluate``, protected. ``load_report(estimator.model_dir)`` gives the report."""
    with ESTIMATOR.active(_scope(estimator, policy)):
        return estimator_api().train_and_evaluate(estimator, train_spec, eval_spec)


def guard_input_fn(
    input_fn: Callable[..., Any],
    *,
    validate: Optional[Callable[..., Any]] = None,
    model_dir: Optional[PathLike] = None,
    policy: Optional[Policy] = None,
) -> Callable[..., Any]:
    """Returns an ``input_fn`` with the input guards, for a stock Estimator or for ``train``.

    It drops nothing in ``predict``.

    Args:
        input_fn: Builds a dataset, or tensors from an iterator or from queues.
        validate: Gets each example before it is batched, as a ``map`` function would. It returns a bool tensor or
            assertions. An example that fails is skipped like any other bad one.
        model_dir: Where the ledger goes. The default is the Estimator's directory.
        policy: For the guards of this input.
    """
    for name, function in (("input_fn", input_fn), ("validate", validate or input_fn)):
        if not callable(function):
            raise TypeError("{} must be a function, not {!r}.".format(name, function))
    directory = None if model_dir is None else os.fsdecode(model_dir)
    return inputs.guarded(input_fn, validate, directory, policy and resolve(policy))
