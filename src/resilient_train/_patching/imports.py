"""Tells when the program has imported a module. It imports no TensorFlow itself."""

import contextlib
import sys
import threading
from typing import Any, Callable, Iterator


class _Loader:
    def __init__(self, loader: Any, finder: "_Finder") -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        state = self._finder.state
        state.depth = getattr(state, "depth", 0) + 1
        try:
            self._loader.exec_module(module)
        finally:
            state.depth -= 1
        if not state.depth and self._finder in sys.meta_path:  # Inside another, the module may be half made.
            self._finder.on_import()


class _Finder:
    def __init__(self, is_watched: Callable[[str], bool], on_import: Callable[[], None]) -> None:
        self.state = threading.local()
        self.on_import = on_import
        self._is_watched = is_watched

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not self._is_watched(name):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next((spec for spec in specs if spec is not None), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self)
        return spec


@contextlib.contextmanager
def watching(is_watched: Callable[[str], bool], on_import: Callable[[], None]) -> Iterator[None]:
    """Calls ``on_import`` now, and whenever the outermost import of a watched module is complete."""
    finder = _Finder(is_watched, on_import)
    sys.meta_path.insert(0, finder)
    try:
        on_import()
        yield
    finally:
        sys.meta_path.remove(finder)
