"""Keeps the last good checkpoint out of the reach of a relaunched script."""

import os
import shutil
import tempfile
from typing import Callable, Dict, List, NamedTuple, Optional, Tuple

from resilient_train._files import LOCAL, is_url
from resilient_train._supervisor.history import Checkpoint, canonical
from resilient_train._text import describe_error, printable

Stamps = Optional[List[Tuple[int, int]]]


class _Kept(NamedTuple):
    checkpoint: Checkpoint
    #: Of the original files, to tell whether the script has touched them.
    stamps: Stamps
    places: List[str]


class CheckpointBackup:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._kept: Dict[str, _Kept] = {}

    @property
    def places(self) -> Dict[str, List[str]]:
        """By model directory, the directories that hold its checkpoint."""
        return {directory: kept.places for directory, kept in self._kept.items()}

    def protect(self, directory: str, checkpoint: Checkpoint) -> None:
        """Replaces what is kept for a model directory, once the new checkpoint is safe."""
        earlier = self._kept.get(directory)
        if earlier and earlier.checkpoint == checkpoint:
            return  # The originals may have been overwritten since.
        if is_url(checkpoint.prefix):
            problem = "The supervisor cannot reach remote storage."
        else:
            try:
                self._kept[directory] = _Kept(checkpoint, _stamps(checkpoint), _keep(directory, checkpoint))
                _remove(earlier.places if earlier else [])
                return
            except OSError as error:
                problem = describe_error(error)
        self._warn(
            "Could not keep a copy of {}. It is lost if the relaunched script clears the directory. {}".format(
                printable(checkpoint.prefix), problem
            )
        )

    def close(self, newest: Dict[str, Checkpoint], succeeded: bool, step_fell: bool) -> None:
        """Removes the copies, but for those that may be the only ones."""
        for directory, (checkpoint, stamps, places) in self._kept.items():
            is_touched = _stamps(checkpoint) != stamps
            left = list(filter(os.path.isdir, places))
            if left and is_touched and (step_fell or (newest.get(directory) == checkpoint and not succeeded)):
                self._warn(
                    "The checkpoint of step {:,} is kept in {}. To resume from it, copy those files into {}.".format(
                        checkpoint.step, printable(left.pop(0)), printable(os.path.dirname(checkpoint.prefix))
                    )
                )
            _remove(left)


def _keep(directory: str, checkpoint: Checkpoint) -> List[str]:
    home = canonical(os.path.dirname(checkpoint.prefix))
    parent, name = os.path.split(directory if home.startswith(directory + os.sep) else home)
    places: List[str] = []
    errors = []
    # The second place outlasts a script that clears the parent too. It is not worth a second copy, only links.
    for place in (parent, tempfile.gettempdir()):
        try:
            places.append(_fill(place, name, checkpoint, may_copy=not places))
        except OSError as error:
            errors.append(error)
    if not places:
        raise errors[0]
    return places


def _fill(parent: str, name: str, checkpoint: Checkpoint, may_copy: bool) -> str:
    place = tempfile.mkdtemp(prefix=".{}.kept-{}-".format(name[:100], checkpoint.step), dir=parent)
    try:
        for source in checkpoint.files:
            target = os.path.join(place, os.path.basename(source))
            # TensorFlow replaces files by renaming, so a link keeps the old content.
            (LOCAL.link_or_copy if may_copy else LOCAL.link)(source, target)
        escaped = "".join("\\{:03o}".format(byte) if byte in b'"\\\n' or byte > 126 else chr(byte)
                          for byte in os.fsencode(os.path.basename(checkpoint.prefix)))  # fmt: skip
        LOCAL.write(os.path.join(place, "checkpoint"), 'model_checkpoint_path: "{}"\n'.format(escaped).encode())
    except OSError:
        _remove([place])
        raise
    return place


def _stamps(checkpoint: Checkpoint) -> Stamps:
    try:
        return [LOCAL.stat(path)[:2] for path in checkpoint.files]
    except OSError:
        return None


def _remove(places: List[str]) -> None:
    for place in places:
        shutil.rmtree(place, ignore_errors=True)
