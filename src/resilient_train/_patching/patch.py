"""The mechanism of patching."""

import contextlib
import functools
import inspect
import threading
from typing import Any, Callable, Generic, Iterator, List, NamedTuple, Optional, Sequence, Tuple, TypeVar

S = TypeVar("S")
Original = Callable[..., Any]

_LOCK = threading.RLock()
_ABSENT = object()


class Replacement(NamedTuple):
    """``replacement(scope, original, *args, **kwargs)`` is called in place of ``owner.name(*args, **kwargs)``."""

    owner: Any
    name: str
    replacement: Callable[..., Any]


class Patch(Generic[S]):
    """A set of patches. They are in place while any thread is inside ``active``, and act only in such threads.

    Args:
        replacements: Lists them. It is called when they are put in, so it sees TensorFlow as it is then.
    """

    def __init__(self, replacements: Callable[[], Sequence[Replacement]]) -> None:
        self.replacements = replacements
        self._local = threading.local()
        self._everywhere: List[Optional[S]] = []
        self._users = 0
        self._undo: List[Tuple[Any, str, Any]] = []

    @property
    def scope(self) -> Optional[S]:
        """The innermost scope of this thread."""
        scopes = getattr(self._local, "scopes", None) or self._everywhere
        return scopes[-1] if scopes else None

    @contextlib.contextmanager
    def active(self, scope: Optional[S], all_threads: bool = False) -> Iterator[None]:
        """With a ``scope`` of None, the originals apply again inside."""
        scopes = vars(self._local).setdefault("scopes", [])
        with _LOCK:
            if not self._users:
                self._install()
            self._users += 1
            scopes.append(scope)
            if all_threads:
                self._everywhere.append(scope)
        try:
            yield
        finally:
            with _LOCK:
                scopes.pop()
                if all_threads:
                    self._everywhere.remove(scope)
                self._users -= 1
                if not self._users:
                    self._uninstall()

    def _install(self) -> None:
        for owner, name, replacement in list(self.replacements()):
            self._undo.append((owner, name, vars(owner).get(name, _ABSENT)))
            wrapper = self._wrap(getattr(owner, name), replacement)
            is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
            setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)

    def _uninstall(self) -> None:
        while self._undo:
            owner, name, original = self._undo.pop()
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    def _wrap(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original, updated=())  # With TensorFlow's module name, AutoGraph leaves the wrapper alone.
        def patched(*args: Any, **kwargs: Any) -> Any:
            scope = self.scope
            return original(*args, **kwargs) if scope is None else replacement(scope, original, *args, **kwargs)

        return patched
