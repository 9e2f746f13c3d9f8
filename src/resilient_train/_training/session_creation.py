"""One attempt to create a session and restore into it."""

import contextlib
import os
import subprocess
import sys
import threading
from typing import Any, Callable, Iterator, List, TypeVar

from resilient_train._checkpoints.save_restore import explain
from resilient_train._diagnosis import Phase, Verdict, add_context, context_of
from resilient_train._errors import DataError, RestartRequiredError, instead_of
from resilient_train._input.context import GraphInputs
from resilient_train._input.queue_pipeline import tag_queues
from resilient_train._text import describe_error, printable
from resilient_train._tf import eager_runtime, sessions, tf
from resilient_train._tf.graphs import repeated_word
from resilient_train._training.run import Run

T = TypeVar("T")

#: Runs in a process of its own, so that what an abort writes last still gets out.
_TEE = """
import os
seen = b""
for data in iter(lambda: os.read(0, 65536), b""):
    seen = (seen + data)[-32768:]
    os.write(2, data)
os.write(1, seen)
"""


class _Process(threading.local):
    is_creating = False
    #: Whether a GPU has been seen, or has refused a session. Unlike the other field, it is set on the class.
    expects_gpu = False


PROCESS = _Process()


def create(run: Run, make: Callable[[], T]) -> T:
    """Calls ``make``. If its checkpoint proves bad and there is another, that is tried at once."""
    run.recovery.phase = Phase.CREATE
    was_creating, PROCESS.is_creating = PROCESS.is_creating, True
    try:
        with run.link.activity("starting"):
            while True:
                _prepare(run)
                try:
                    return run.with_real_error(make)
                except Exception as error:
                    _look_into(run, error)
    finally:
        PROCESS.is_creating = was_creating


def _prepare(run: Run) -> None:
    """Before each attempt."""
    run.recovery.is_session_lost, run.saves.recovery.restored = False, None
    if not run.is_block:
        run.preemption.signals.deferring = False  # There is no step to save.
        run.preemption.answer()
    start_inputs(run.context, run.graph)
    if run.selector:
        run.selector.choose(deep=run.recovery.rollback is not None)


def start_inputs(context: GraphInputs, graph: Any) -> None:
    """For a new session."""
    tag_queues(context, graph, is_new_session=True)
    context.skips.uses.taken.clear()
    for pipeline in context.pipelines:
        pipeline.start_session(is_followed=False)


def _look_into(run: Run, error: Exception) -> None:
    """Returns if the session is worth another try right now."""
    twice = repeated_word(error)
    if twice:
        message = "The vocabulary {} has the word {} twice, so its table cannot be filled. Remove one of the two."
        raise DataError(message.format(*map(printable, twice))) from error
    failed = context_of(error).failed_restore
    if failed is None or run.recovery.rule_for(error).verdict is not Verdict.STOP:
        raise error
    saver, graph, path = failed
    if run.selector and run.selector.choose_another(path):
        return
    explained = explain(saver, graph, path)
    if explained:
        is_taken_for_end = isinstance(error, tf.errors.OutOfRangeError)
        raise (explained if is_taken_for_end else instead_of(explained, error)) from error
    if isinstance(error, (tf.errors.DataLossError, tf.errors.OutOfRangeError)):
        message = "{} failed to restore, and is valid when it is read again. {}"
        raise tf.errors.UnavailableError(None, None, message.format(printable(path), describe_error(error))) from error
    raise error


def construct(run: Run, session: Any, config: Any, initialise: Callable[[], None]) -> None:
    """Runs the constructor of a session, and sees to it that a GPU is not lost on the way."""
    said: List[str] = []
    try:
        with _native_stderr(said) if run.recovery.retrier.failures else contextlib.ExitStack():
            initialise()
    except tf.errors.OpError as error:
        add_context(error, native_stderr="".join(said))
        _Process.expects_gpu |= run.recovery.rule_for(error).name == "gpu_busy" and sessions.machine_has_gpu()
        raise
    if not session.sess_str:
        eager_runtime.hide_gpus_as(config)
    if sessions.wants_gpu(config) and not session.sess_str:
        has_gpu = sessions.has_gpu(session)
        run.link.devices(has_gpu)
        if _Process.expects_gpu and not has_gpu:
            session.close()
            raise RestartRequiredError(
                "The new session has no GPU, and CUDA does not try again in this process. The run stops rather than "
                "crawl on the CPU. Start it again, or ask for the CPU with CUDA_VISIBLE_DEVICES=-1."
            )
        _Process.expects_gpu |= has_gpu


@contextlib.contextmanager
def _native_stderr(said: List[str]) -> Iterator[None]:
    """Copies what is written to the descriptor. The reason for "Failed to create session" is only there."""
    try:
        tee = subprocess.Popen([sys.executable, "-I", "-S", "-c", _TEE], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        original = os.dup(2)
    except OSError:
        yield
        return
    assert tee.stdin
    os.dup2(tee.stdin.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
        with contextlib.suppress(subprocess.TimeoutExpired):  # A process started meanwhile may hold the pipe.
            said.append(tee.communicate(timeout=5)[0].decode("utf-8", "replace"))
