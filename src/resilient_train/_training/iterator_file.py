"""One hidden file beside the checkpoints, with the positions of saved iterators that have been given guards."""

import contextlib
from typing import Any, Callable, Dict, List, Optional, Tuple

from resilient_train._checkpoints import names
from resilient_train._files import join
from resilient_train._training.position_files import Content, Stored, checkpoint_digest, read_json, write_json
from resilient_train._training.resume import StoredInput
from resilient_train._user_files import file_system

FILE = ".resilient-iterators.json"


def entry(position: Tuple[StoredInput, int], pipeline: Any) -> Content:
    """``position`` ends with the number of examples that were trained on."""
    stored, examples = position
    return dict(stored._asdict(), examples=examples, input=pipeline.info.fingerprint)


def position_in(entry: Content, fingerprint: str) -> Tuple[Stored, StoredInput]:
    if entry["input"] != fingerprint:
        return Stored(is_other_input=True), StoredInput(0)
    fields = {name: entry[name] for name in StoredInput._fields}
    return Stored(content={"examples": entry["examples"]}), StoredInput(**fields)


def saved_with(entries: Dict[str, Content], path: str, save: Callable[[], Any]) -> Any:
    """They are written first, so that a kill leaves no checkpoint without them. ``save`` returns its prefix."""
    directory, name = names.split(path)
    fs, file = file_system(path), join(directory or ".", FILE)
    older = [
        each for each in _saves(file) if "checkpoint" in each and fs.exists(join(directory, each["name"] + ".index"))
    ]
    with contextlib.suppress(FileNotFoundError):  # Whether a missing directory is an error is for the save to say.
        write_json(fs, file, {"saves": [*older, {"name": name, "iterators": entries}]})
    prefix = save()
    if prefix:
        new = {"name": names.split(prefix)[1], "checkpoint": checkpoint_digest(prefix), "iterators": entries}
        write_json(fs, file, {"saves": [*(each for each in older if each["name"] != new["name"]), new]})
    return prefix


def find(prefix: str, iterator: str) -> Optional[Content]:
    """None where the checkpoint itself has the iterator's state."""
    directory, name = names.split(prefix)
    fs, file = file_system(prefix), join(directory or ".", FILE)

    def is_of_checkpoint(save: Content) -> bool:
        if "checkpoint" in save:
            return bool(save["name"] == name and save["checkpoint"] == checkpoint_digest(prefix))
        return name.startswith(save["name"]) and fs.stat(file).mtime_ns <= fs.stat(prefix + ".index").mtime_ns

    return next((save["iterators"].get(iterator) for save in _saves(file)[::-1] if is_of_checkpoint(save)), None)


def _saves(file: str) -> List[Content]:
    return list(read_json(file_system(file), file).get("saves", ()))
