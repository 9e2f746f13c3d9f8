"""The names under which scripts find checkpoints, save objects and read files, in each release."""

import functools
import sys
from typing import Any, List, Optional, Sequence, Tuple

import tensorflow

from resilient_train._tf.core import internal

Name = Tuple[Any, str]


def _existing(*paths: str) -> List[Name]:
    """Each path is looked up in both versions of the API, which may share their modules."""
    found = {}
    compat = tensorflow.compat
    for root in (tensorflow, getattr(compat, "v1", None), getattr(compat, "v2", None)):
        for path in paths:
            *parts, name = map(sys.intern, path.split("."))  # The modules of 2.15 cache by the identity of a name.
            owner = functools.reduce(lambda module, part: getattr(module, part, None), parts, root)
            getattr(owner, "_tfmw_deprecated_checked", {name}).add(name)  # Or 1.15 warns of a name only we use.
            if owner is not None and hasattr(owner, name):
                found[id(owner), name] = owner, name
    return list(found.values())


def state_readers() -> List[Name]:
    """``get_checkpoint_state``. ``latest_checkpoint`` and the session manager call it in its own module."""
    home = sys.modules[internal("training.saver").get_checkpoint_state.__module__]
    modules = dict.fromkeys([home, internal("training.saver")])
    return [(module, "get_checkpoint_state") for module in modules] + _existing("train.get_checkpoint_state")


def object_methods(*paths: str) -> List[Name]:
    """As in "Checkpoint.save". Release 1.12 has its manager in ``contrib``, and 1.4 has neither class."""
    found = _existing(*("train." + path for path in paths))
    home = state_readers()[0][0]
    for class_name, _, name in (path.partition(".") for path in paths):
        if hasattr(home, class_name) and (getattr(home, class_name), name) not in found:
            found.append((getattr(home, class_name), name))
    return found


def record_iterators() -> List[Name]:
    """Not the one in its own module, with which TensorFlow reads event files."""
    return _existing("python_io.tf_record_iterator", "io.tf_record_iterator")


def directory_readers() -> List[Name]:
    return _existing("gfile.Glob", "gfile.ListDirectory", "io.gfile.glob", "io.gfile.listdir")


def checkpoint_state(paths: Sequence[str], stock: Any) -> Any:
    """A ``CheckpointState`` that lists ``paths``, with what ``stock`` knows of their ages if that is not None."""
    state = internal("training.checkpoint_state_pb2").CheckpointState(
        model_checkpoint_path=paths[-1], all_model_checkpoint_paths=paths
    )
    times = getattr(stock, "all_model_checkpoint_timestamps", ())
    by_path = dict(zip(stock.all_model_checkpoint_paths, times)) if times else {}
    if all(path in by_path for path in paths):
        state.all_model_checkpoint_timestamps.extend(by_path[path] for path in paths)
        state.last_preserved_timestamp = stock.last_preserved_timestamp
    return state


def state_as_bytes(state: Any) -> Optional[bytes]:
    return None if state is None else state.SerializeToString()


def state_from(data: Optional[bytes]) -> Any:
    return None if data is None else internal("training.checkpoint_state_pb2").CheckpointState.FromString(data)


def checkpoint_of(owner: Any) -> Any:
    """Of a manager, or the ``Checkpoint`` itself."""
    return getattr(owner, "_checkpoint", None) if hasattr(owner, "latest_checkpoint") else owner


def plain_session(session: Any) -> Any:
    """The ``Session`` behind a ``MonitoredSession``, or behind what ``Checkpoint`` gives its saver. Or None."""
    while session is not None and not isinstance(session, internal("client.session").BaseSession):
        fields = getattr(session, "__dict__", {})
        session = fields.get("_sess", fields.get("_wrapped_session"))
    return session


def is_plain(saver: Any) -> bool:
    """Whether all that a saver does is to run its ops."""
    return (
        type(saver) is internal("training.saver").Saver and saver.saver_def is not None and saver.saver_def.version == 2
    )


def save_variables(saver: Any, session: Any, prefix: str) -> None:
    """With no meta graph, and with no trace in the saver or the state file."""
    session.run(saver.saver_def.save_tensor_name, {saver.saver_def.filename_tensor_name: prefix})


def restore_variables(saver: Any, session: Any, prefix: str) -> None:
    session.run(saver.saver_def.restore_op_name, {saver.saver_def.filename_tensor_name: prefix})


def prefix_of_manager(manager: Any) -> Any:
    return getattr(manager, "_checkpoint_prefix", None)
