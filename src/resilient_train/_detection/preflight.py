"""Checks by content what a pipeline config points to. It reads only the beginnings of the data files."""

import os
import re
from typing import Dict, List, NamedTuple, Optional, Tuple

from resilient_train._detection.label_map import LabelMap, read_label_map
from resilient_train._detection.pipeline_config import InputReader, PipelineConfig
from resilient_train._files import is_url, join
from resilient_train._text import printable
from resilient_train._tfrecord import NotRecords, RecordFile, patterns, sniff
from resilient_train._user_files import UnreadableFileError, file_system, is_checkpoint_table, read_head

CHECKPOINT_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_ANY_RECORD_BYTES = 2**32


class Problem(NamedTuple):
    #: "config", "label_map", "num_classes", "input_path", "not_records", "missing_shard" or "fine_tune_checkpoint".
    kind: str
    #: The file at fault.
    path: str
    #: What is wrong, and what to do.
    message: str
    #: Whether the trainer cannot do its work. Anything else is worth a warning.
    is_fatal: bool = True
    #: "eval" if only evaluation is affected.
    role: str = "train"

    def __str__(self) -> str:
        return "{}: {}".format(printable(self.path), self.message)


class Input(NamedTuple):
    role: str
    #: The matches that are record files.
    files: List[str]
    label_map: Optional[LabelMap]


class Preflight(NamedTuple):
    problems: List[Problem]
    #: One for each of the config's readers.
    inputs: List[Input]
    #: The prefix, if it names a checkpoint. Its tensors have not been read.
    fine_tune_checkpoint: Optional[str]


def check_paths(config: PipelineConfig) -> Preflight:
    """Relative paths count from the working directory, as they do for the trainer."""
    checker = _Checker(config)
    if config.odd_encoding:
        checker.add("config", config.path, wrong_encoding(config.odd_encoding))
    if config.num_classes is not None and config.num_classes < 1:
        checker.add("num_classes", config.path, "num_classes is {}. Set it to 1 or more.".format(config.num_classes))
    if not any(reader.role == "train" for reader in config.readers):
        checker.add("config", config.path, "it has no train_input_reader. Add one that names the records.")
    checkpoint = checker.checkpoint(config.fine_tune_checkpoint) if config.fine_tune_checkpoint else None
    inputs = [checker.input(reader) for reader in config.readers]
    return Preflight(checker.problems, inputs, checkpoint)


def wrong_encoding(encoding: str) -> str:
    return "it is saved as {}, which the detection API cannot read. Save it as plain UTF-8.".format(encoding)


class _Checker:
    def __init__(self, config: PipelineConfig) -> None:
        self.problems: List[Problem] = []
        self._config = config
        self._role = "train"
        self._label_maps: Dict[str, Optional[LabelMap]] = {"": None}

    def add(self, kind: str, path: str, message: str, is_fatal: bool = True) -> None:
        self.problems.append(Problem(kind, path, message, is_fatal, self._role))

    def input(self, reader: InputReader) -> Input:
        self._role = reader.role
        if reader.label_map_path not in self._label_maps:
            self._label_maps[reader.label_map_path] = self._label_map(reader.label_map_path)
        if not reader.input_paths:
            message = "{}_input_reader has no tf_record_input_reader with an input_path, so its data is not checked."
            self.add("config", self._config.path, message.format(reader.role), is_fatal=False)
        matches = [(pattern, self._matches(pattern)) for pattern in reader.input_paths]
        others = {path: found for _, paths in matches for path in paths for found in _not_records(path)}
        files = [path for _, paths in matches for path in paths if path not in others]
        for pattern, paths in matches:
            if not paths:
                self._absent("input_path", pattern, is_fatal=not files)
            for shard in patterns.missing_shards(file_system(pattern), paths):
                self.add("missing_shard", shard, "this shard is missing. Copy or write it again.", is_fatal=False)
        for path, found in others.items():
            self.add("not_records", path, "it is {}. {}".format(found.what, found.advice), is_fatal=not files)
        return Input(reader.role, files, self._label_maps[reader.label_map_path])

    def checkpoint(self, prefix: str) -> Optional[str]:
        fs, meant = file_system(prefix), CHECKPOINT_PART.sub("", prefix)
        table = prefix + ".index" if fs.exists(prefix + ".index") else prefix
        if meant != prefix and fs.exists(meant + ".index"):
            problem = "it is one file of a checkpoint. Give the prefix: {}".format(printable(meant))
        elif not fs.exists(table):
            self._absent("fine_tune_checkpoint", prefix, hint=_prefixes_in(os.path.dirname(prefix) or "."))
            return None
        elif fs.stat(table).is_dir:
            problem = "it is a directory. Give the prefix of a checkpoint." + _prefixes_in(prefix)
        elif not is_checkpoint_table(table):
            problem = "{} is {}, not a whole checkpoint. Download and unpack it again.".format(
                printable(os.path.basename(table)), sniff.identify(read_head(table)).what
            )
        elif table != prefix and not patterns.expand(fs, prefix + ".data-?????-of-?????"):
            problem = "its .data file is missing. Copy it to where the .index file is."
        else:
            return prefix
        self.add("fine_tune_checkpoint", prefix, problem)
        return None

    def _label_map(self, path: str) -> Optional[LabelMap]:
        if not file_system(path).exists(path):
            self._absent("label_map", path)
            return None
        try:
            label_map = read_label_map(path)
        except UnreadableFileError as error:
            self.add("label_map", path, "line {}: ".format(error.line) * bool(error.line) + error.problem)
            return None
        if label_map.odd_encoding:
            self.add("label_map", path, wrong_encoding(label_map.odd_encoding))
        if self._config.num_classes not in (None, label_map.max_id):
            message = "num_classes is {}, but the highest id in {} is {}. Make the two agree.".format(
                self._config.num_classes, printable(path), label_map.max_id
            )
            self.add("num_classes", self._config.path, message, is_fatal=False)
        return label_map

    def _matches(self, pattern: str) -> List[str]:
        fs = file_system(pattern)
        is_spec = patterns.as_glob(pattern) != pattern and not fs.exists(pattern)
        return [] if is_spec else patterns.expand(fs, pattern.replace("**", "*"))

    def _absent(self, kind: str, path: str, is_fatal: bool = True, hint: str = "") -> None:
        field = "label_map_path" if kind == "label_map" else kind
        message = "{} names nothing that exists. {}{}".format(field, _why_absent(path, self._config.path), hint)
        self.add(kind, path, message, is_fatal)


def _why_absent(path: str, config_path: str) -> str:
    if "PATH_TO_BE_CONFIGURED" in path:
        return "It is still the placeholder of the sample config; put your own path there."
    if re.search(r"[\0-\x1f]", path):
        return "A backslash in it was read as an escape; write the path with forward slashes."
    if path != path.strip():
        return "It begins or ends with a space; remove that."
    if path.startswith(("~", "$")):
        return "The trainer expands neither ~ nor variables; write the path in full."
    if patterns.as_glob(path) != path:
        return "The trainer does not expand @; write {}".format(printable(patterns.as_glob(path)))
    if is_url(path) or os.path.isabs(path):
        return "Correct the path."
    beside = os.path.join(os.path.dirname(config_path), path)
    exists_beside = any(patterns.expand(file_system(beside), beside + ending) for ending in ("", ".index"))
    return "A relative path counts from the working directory, {}{}.".format(
        printable(os.getcwd()), "; it does exist beside the config" * exists_beside
    )


def _not_records(path: str) -> Tuple[NotRecords, ...]:
    try:
        with RecordFile(file_system(path), path, _ANY_RECORD_BYTES) as file:
            first = next(file.scan(batch_bytes=1), None)
    except OSError as error:
        first = NotRecords("unreadable ({})".format(error.strerror), "Check its permissions and its storage.", 0)
    return (first,) if isinstance(first, NotRecords) else ()


def _prefixes_in(directory: str) -> str:
    names = [] if "\0" in directory else file_system(directory).listdir(directory)
    prefixes = [join(directory, name[: -len(".index")]) for name in names if name.endswith(".index")]
    return " There is {}".format(printable(", ".join(prefixes[-3:]))) if prefixes else ""
