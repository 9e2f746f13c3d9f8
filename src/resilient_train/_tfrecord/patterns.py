"""From a path, a glob or a ``name@N`` shard spec to files."""

import collections
import fnmatch
import glob
import os
import re
from typing import Dict, Iterable, Iterator, List, NamedTuple, Set, Tuple

from resilient_train._files import FileSystem, join

_SPEC = re.compile(r"(?s)(.+)@(\d{1,6})(\.[^/\\@]*)?")
_SHARD = re.compile(r"(?s)(.*\D|)(\d{1,6})-of-(\d{1,6})([^/\\\d][^/\\]*|)")
_MAGIC = re.compile(r"[*?[]")


class ShardSet(NamedTuple):
    """The files ``stem``, a number of ``digits`` digits, ``-of-``, ``total``, ``ending``."""

    stem: str
    digits: int
    total: str
    ending: str

    @property
    def pattern(self) -> str:
        return "{}{}-of-{}{}".format(self.stem, "?" * self.digits, self.total, self.ending)

    def name(self, index: int) -> str:
        return "{}{:0{}}-of-{}{}".format(self.stem, index, self.digits, self.total, self.ending)


def as_glob(pattern: str) -> str:
    """``train@10`` is ``train-?????-of-00010``. Anything else is returned as it is."""
    spec = _SPEC.fullmatch(pattern)
    if not spec:
        return pattern
    return ShardSet(spec.group(1) + "-", 5, spec.group(2).zfill(5), spec.group(3) or "").pattern


def expand(fs: FileSystem, pattern: str) -> List[str]:
    """The sorted matches. A path that exists stands for itself, whatever characters it holds."""
    if "\0" in pattern:
        return []
    if fs.exists(pattern):
        return [pattern]
    pattern = as_glob(pattern)
    if not fs.is_local:
        return _expand_url(fs, pattern)
    directory, name = os.path.split(pattern)
    if os.path.isdir(directory):  # As in "data [old]/*.record".
        pattern = os.path.join(glob.escape(directory), name)
    return sorted(glob.glob(pattern, recursive=True))


def _expand_url(fs: FileSystem, pattern: str) -> List[str]:
    if not _MAGIC.search(pattern):
        return [pattern] if fs.exists(pattern) else []
    parent, _, name = pattern.rpartition("/")
    directories = _expand_url(fs, parent) if _MAGIC.search(parent) else [parent]
    return [join(at, found) for at in directories for found in fs.listdir(at) if fnmatch.fnmatchcase(found, name)]


def missing_shards(fs: FileSystem, paths: Iterable[str]) -> Iterator[str]:
    """The files that belong to a ``-00003-of-00010`` set among ``paths``, and do not exist."""
    sets: Dict[Tuple[str, str, str], Set[str]] = collections.defaultdict(set)
    for found in filter(None, map(_SHARD.fullmatch, paths)):
        sets[found.group(1), found.group(3), found.group(4)].add(found.group(2))
    for (stem, total, ending), numbers in sets.items():
        shards, count = ShardSet(stem, min(map(len, numbers)), total, ending), int(total)
        if not any(number.startswith("0") for number in numbers | {total}):
            shards = shards._replace(digits=1)
        first = int(fs.exists(shards.name(count)))  # Some writers count from 1.
        present = set(map(int, numbers))
        for index in range(first, first + count):
            if index not in present and not fs.exists(shards.name(index)):
                yield shards.name(index)
