"""Protects ``slim.learning.train``."""

import functools
import inspect
import os
from typing import Any

from resilient_train._input.queue_runner import guard_runner
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._patching.sessions import SESSIONS
from resilient_train._roles import Role
from resilient_train._tf import tf
from resilient_train._training.call import TrainingCall
from resilient_train._training.loop import Loop
from resilient_train._training.slim_loop import SlimLoop


def train(scope: ProtectionScope, original: Original, *args: Any, **kwargs: Any) -> Any:
    arguments = dict(inspect.signature(original).bind(*args, **kwargs).arguments)
    graph, logdir = arguments.get("graph") or tf.get_default_graph(), arguments["logdir"]
    steps = arguments.get("number_of_steps")
    if arguments["train_op"] is None or (steps is not None and steps <= 0) or scope.calls:
        return original(*args, **kwargs)  # It says what is wrong, or is protected already.
    is_chief = arguments.get("is_chief", True)
    directory = os.fsdecode(logdir) if logdir else scope.custom_loop.ledger.model_dir or ""
    saves = bool(logdir) and is_chief
    loop = Loop(True, bool(logdir), not arguments.get("master"), steps is not None, arguments["train_op"])
    call = TrainingCall(scope.policy, directory, Role.in_cluster(is_chief, saves), saves, loop)
    run = call.run
    if scope.policy.save_interval_secs is not None:
        arguments["save_interval_secs"] = scope.policy.save_interval_secs
    call.attach(graph)
    call.slim_loop = SlimLoop(call, original, arguments)
    scope.calls.append(run)
    try:
        with call.running(scope.reports.append), run.link.activity("waiting"), SESSIONS.active(scope, all_threads=True):
            for notify in scope.on_training:
                notify(call)
            for runner in graph.get_collection(tf.GraphKeys.QUEUE_RUNNERS) if scope.policy.guard_input else ():
                guard_runner(run.context, runner)  # The graph may have been built with no protection.
            return call.slim_loop.train()
    finally:
        scope.calls.pop()
        run.detach(graph)


@functools.lru_cache(maxsize=None)
def patch_for(learning: Any) -> Patch[ProtectionScope]:
    """For one of the modules ``tf.contrib.slim.learning`` and ``tf_slim.learning``."""
    return Patch(lambda: [Replacement(learning, "train", train)])
