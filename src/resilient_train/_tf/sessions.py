"""The private parts of ``MonitoredSession`` and its hooks."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
import traceback
from typing import Any, Callable, Dict, Iterator, List, Optional

from resilient_train._tf.attached import attached_or_new, wrap_method
from resilient_train._tf.core import internal, tf
from resilient_train._tf.graphs import primary, unfinalized
from resilient_train._tf.run_calls import leaves

monitored = internal("training.monitored_session")
BaseSession = internal("client.session").BaseSession
WrappedSession = monitored._WrappedSession
#: The class that retries a ``MonitoredSession`` for ever, as its owner and its name.
RECOVERABLE_SESSION = (monitored, "_RecoverableSession")
#: The method in which a saver hook saves and calls its listeners.
HOOK_SAVE = (tf.train.CheckpointSaverHook, "_save")
#: Empty in the releases that have no such method.
CALLABLE_FROM_OPTIONS = [(BaseSession, name) for name in ["_make_callable_from_options"] if hasattr(BaseSession, name)]
TAPE_GRADIENT = [(tf.GradientTape, "gradient")] if hasattr(tf, "GradientTape") else []


class _Thread(threading.local):
    is_unobserved = False


THREAD = _Thread()


@contextlib.contextmanager
def unobserved(is_so: bool = True) -> Iterator[None]:
    """For this thread's runs and saves that are not the script's: our own, and those of a queue runner."""
    before, THREAD.is_unobserved = THREAD.is_unobserved, is_so
    try:
        yield
    finally:
        THREAD.is_unobserved = before


class Creator:
    """What a ``MonitoredSession`` makes its sessions with."""

    def __init__(self, coordinated: Any) -> None:
        self._coordinated = coordinated
        inner = coordinated._session_creator
        self.hooks: List[Any] = list(coordinated._hooks)
        self.is_worker = isinstance(inner, tf.train.WorkerSessionCreator)
        self.checkpoint_dir: Optional[str] = getattr(inner, "_checkpoint_dir", None)
        self.is_remote = bool(getattr(inner, "_master", ""))
        self.create: Callable[[], Any] = coordinated.create_session

    def add_first(self, hook: Any) -> None:
        self._coordinated._hooks = [hook] + self.hooks

    def abandon(self) -> None:
        """Closes a session whose hooks failed, which TensorFlow leaves open with its threads."""
        session, coord = self._coordinated.tf_sess, self._coordinated.coord
        if session is not None and coord is not None:
            with contextlib.suppress(Exception):
                monitored._CoordinatedSession(session, coord).close()

    @staticmethod
    def stop_requested(coordinated_session: Any) -> bool:
        """Whether a hook has asked to stop."""
        return coordinated_session._sess._should_stop

    def raise_thread_error(self) -> None:
        if self._coordinated.coord:
            self._coordinated.coord.raise_requested_exception()


def _starting_session() -> Any:
    """The frame of the ``MonitoredSession`` that is calling a hook's ``begin``."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code is not monitored._MonitoredSession.__init__.__code__:
        frame = frame.f_back
    return frame.f_locals if frame else {}


def hooks_beside() -> List[Any]:
    """In a hook's ``begin``: all hooks of the session."""
    return list(_starting_session().get("hooks") or [])


def restores_newest() -> bool:
    """In a hook's ``begin``: whether the session is a chief's that restores from a directory, or is not known."""
    creator = _starting_session().get("session_creator")
    return creator is None or bool(getattr(creator, "_checkpoint_dir", None))


def first_fetch(fetches: Any) -> Any:
    """An Estimator runs its train op before the loss. Its evaluation runs a nest of updates."""
    return leaves(fetches)[0]


def results_for_caller(results: Any) -> Any:
    """Of a ``MonitoredSession``'s run, without those of the hooks."""
    return results["caller"]


def is_closed(session: Any) -> bool:
    return session._closed


def graph_of(owner: Any) -> Any:
    """Of a session manager, or of a session. That has none if its constructor failed early."""
    return getattr(owner, "_graph", None)


def graph_that_raised(error: BaseException) -> Any:
    """None unless it has come out of a session."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    return next((owner.graph for owner in owners if isinstance(owner, BaseSession)), None)


class SaverHook:
    """A ``CheckpointSaverHook``."""

    def __init__(self, hook: Any) -> None:
        self._hook = hook
        self.directory = os.fsdecode(hook._checkpoint_dir)
        self.save_path = os.fsdecode(hook._save_path)

    @classmethod
    def among(cls, hooks: List[Any]) -> List["SaverHook"]:
        return [cls(hook) for hook in hooks if isinstance(hook, tf.train.CheckpointSaverHook)]

    def save(self, session: Any, step: int) -> None:
        """Saves without the listeners, which may evaluate."""
        self._hook._get_saver().save(session, self.save_path, global_step=step)

    def saver(self) -> Any:
        return type(self._hook)._get_saver(self._hook)

    @property
    def has_own_listeners(self) -> bool:
        """Those of the script may keep state of their own beside each checkpoint."""
        return any(not type(each).__module__.startswith("tensorflow") for each in self._hook._listeners)

    def count_from(self, step: int) -> None:
        """Has it save next as if its last save had been at this step."""
        self._hook._timer.update_last_triggered_step(step)

    def around_save(self, owner: Any, wrapper: Callable[[Callable[[], Any], Any, Any], Any]) -> None:
        """Has the hook save through ``wrapper(save, saver, session)``, in place of the owner's earlier wrapper."""
        hook = self._hook
        wrappers = attached_or_new(hook, _SaveWrappers)
        wrappers[type(owner)] = wrapper
        wrap_method(
            hook, "_get_saver", lambda: functools.reduce(_SaverProxy, wrappers.values(), type(hook)._get_saver(hook))
        )


class _SaveWrappers(Dict[type, Callable[..., Any]]):
    """By the type of their owner."""


class _SaverProxy:
    def __init__(self, saver: Any, wrapper: Callable[..., Any]) -> None:
        self._proxied, self._wrapper = saver, wrapper

    def __getattr__(self, name: str) -> Any:
        return getattr(self._proxied, name)

    def save(self, session: Any, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(lambda: self._proxied.save(session, *args, **kwargs), self._proxied, session)


def watched_losses(hooks: List[Any]) -> List[Any]:
    """The losses on which a ``NanTensorHook`` fails."""
    return [h._loss_tensor for h in hooks if isinstance(h, tf.train.NanTensorHook) and h._fail_on_nan_loss]


class StopHook:
    """A ``StopAtStepHook``."""

    def __init__(self, hook: Any) -> None:
        self._hook = hook
        self.num_steps: Optional[int] = hook._num_steps

    @classmethod
    def among(cls, hooks: List[Any]) -> Optional["StopHook"]:
        found = [hook for hook in hooks if hasattr(hook, "_num_steps") and hasattr(hook, "_last_step")]
        return cls(found[-1]) if found else None

    @property
    def last_step(self) -> Optional[int]:
        return self._hook._last_step

    @last_step.setter
    def last_step(self, step: Optional[int]) -> None:
        self._hook._last_step = step


def input_checkpoint_hooks(hooks: List[Any]) -> List[Any]:
    return [hook for hook in hooks if "CheckpointInputPipelineHook" in (each.__name__ for each in type(hook).__mro__)]


def have_input_restored(hook: Any) -> None:
    """For a new session. In TensorFlow 1, such a hook restores its iterators in the first one alone."""
    hook._first_run = True


def global_step(graph: Any) -> Any:
    """The variable, or None."""
    with unfinalized(graph):
        found = tf.train.get_global_step(graph)
    return None if found is None else primary(found)


#: The method in which a ``Supervisor`` writes ``graph.pbtxt``. It takes a full disk there for the end of the input.
WRITE_GRAPH = (tf.train.Supervisor, "_write_graph")


def wants_gpu(config: Any) -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and (config is None or config.device_count.get("GPU", 1) > 0)


def has_gpu(session: Any) -> bool:
    return any(device.device_type == "GPU" for device in session.list_devices())


def machine_has_gpu() -> bool:
    """Whether there is an NVIDIA driver that this build could use. It does not start CUDA."""
    if not tf.test.is_built_with_cuda():
        return False
    if os.name != "nt":
        return os.path.exists("/dev/nvidiactl")
    try:
        return bool(ctypes.CDLL("nvcuda.dll"))
    except OSError:
        return False
