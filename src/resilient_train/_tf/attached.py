"""State that lives as long as one of TensorFlow's objects does: a graph, a dataset, an op, a session or a hook.

It is all in one attribute of that object, by type. A ``WeakKeyDictionary`` would not do: the values refer to their
graph, which would then never be freed.
"""

from typing import Any, Callable, Dict, Optional, Type, TypeVar

T = TypeVar("T")
_ATTRIBUTE = "_resilient_train"


def _state(owner: Any) -> Dict[type, Any]:
    if not hasattr(owner, _ATTRIBUTE):
        setattr(owner, _ATTRIBUTE, {})  # A graph of TensorFlow 2.15 has no vars().
    return getattr(owner, _ATTRIBUTE)


def attached(owner: Any, kind: Type[T]) -> Optional[T]:
    return getattr(owner, _ATTRIBUTE, {}).get(kind)


def attach(owner: Any, kind: Type[T], value: Optional[T]) -> None:
    """None takes it off again."""
    _state(owner)[kind] = value


def attached_or_new(owner: Any, kind: Type[T], make: Optional[Callable[[], T]] = None) -> T:
    state = _state(owner)
    if state.get(kind) is None:
        state[kind] = (make or kind)()
    return state[kind]


def wrap_method(owner: Any, name: str, method: Callable[..., Any]) -> None:
    """Replaces a method on this one object, for the rest of its life. ``docs/architecture.md`` lists the uses."""
    setattr(owner, name, method)
