"""Which files a dry run's script has made, and what stands in for the others."""

import contextlib
import os
import pathlib
from typing import Any, Dict, List, Set

from resilient_train._dry_run.reporter import Reporter
from resilient_train._files import is_url
from resilient_train._text import printable
from resilient_train._user_files import file_system


def entry(path: Any) -> str:
    """The one spelling of a directory entry. A link is not followed."""
    text = os.fsdecode(path)
    if is_url(text):
        return text.rstrip("/")
    parent, name = os.path.split(text.rstrip("/\\") or text)
    return os.path.normpath(os.path.join(os.path.realpath(parent), name))


def lineage(path: str) -> List[str]:
    return [path] if is_url(path) else [path, *map(str, pathlib.PurePath(path).parents)]


class Scratch:
    """Whatever the script has not made is taken to have been there before. Paths are spelt as ``entry`` does."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.made: Set[str] = {os.path.realpath(reporter.directory)}
        self._kept: Set[str] = set()
        self._stand_ins: Dict[str, str] = {}

    def is_old(self, path: str) -> bool:
        exists = file_system(path).exists if is_url(path) else os.path.lexists
        return self.made.isdisjoint(lineage(path)) and exists(path)

    def seems_deleted(self, path: str) -> bool:
        return not self._kept.isdisjoint(lineage(path)) and self.is_old(path)

    def keep(self, path: str, verb: str) -> None:
        """Notes that the script believes a path to be gone."""
        if not self.seems_deleted(path):
            self.warn("{} {}".format(verb, path))
        self._kept.add(path)

    def warn(self, action: str) -> None:
        message = "The script {}. The dry run has held that back; a real run would not."
        self.reporter.add("run_warning", message.format(printable(action)))

    def for_reading(self, path: Any) -> Any:
        return self._stand_ins.get(_followed(path), path) if self._stand_ins else path

    def for_writing(self, path: Any, truncates: bool = True) -> Any:
        """Where a write goes. Unless it truncates, the stand-in of an old file begins as a copy."""
        real = _followed(path)
        if not self.is_old(real):
            self.made.add(real)
            return path
        if not (is_url(real) or os.path.isfile(real)) or real.startswith(("/proc/", "/sys/")):
            return path
        if real not in self._stand_ins:
            stand_in = self.elsewhere(real)
            if not self.seems_deleted(real):
                self.warn("writes to " + real)
                if not truncates:
                    file_system(real).copy(real, stand_in)
            self._stand_ins[real] = stand_in
        return self._stand_ins[real]

    def elsewhere(self, path: Any) -> str:
        name = "written-{}-{}".format(os.urandom(4).hex(), os.path.basename(entry(path))[-100:])
        return os.path.join(self.reporter.directory, name)

    def take_back(self, model_dir: Any) -> None:
        """Removes a model directory that the script has made, since many refuse to start in one that exists.

        What another process has put there stays.
        """
        directory = entry(model_dir)
        for path in sorted(self.made, reverse=True) if directory in self.made else ():
            if directory in lineage(path):
                with contextlib.suppress(OSError):
                    (os.rmdir if os.path.isdir(path) else os.remove)(path)


def _followed(path: Any) -> str:
    text = os.fsdecode(path)
    return text if is_url(text) else os.path.realpath(text)
