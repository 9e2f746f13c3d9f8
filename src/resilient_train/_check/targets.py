"""Works out what each path on the command line is."""

import collections
import os
import re
from typing import Callable, Dict, Iterator, List, NamedTuple, Sequence, Tuple

from resilient_train._check.path_lists import IMAGE_ENDING
from resilient_train._detection.preflight import CHECKPOINT_PART
from resilient_train._errors import UsageError
from resilient_train._files import is_url, join
from resilient_train._ledger.events import DIRECTORY
from resilient_train._text import counted, listed, printable
from resilient_train._tfrecord import patterns, sniff
from resilient_train._user_files import file_system, is_checkpoint_table, read_head

_RECORD_NAME = re.compile(r"(?i)\.(tf_?)?rec(ords?)?(\.(gz|gzip|z|zz|zlib))?$|\d-of-\d+(\.gz)?$")
_XML_NAME = re.compile(r"(?i)\.xml$")
_LIST_NAME = re.compile(r"(?i)\.(csv|tsv|txt|lst|list)$")
#: In a folder, these are not opened to see whether they hold records.
_OTHER_NAME = re.compile(r"(?i)\.(xml|json|jsonl|txt|csv|md|py|pbtxt|config|ya?ml)$|tfevents")
#: What a project or a model directory holds besides data, and a shell's * names too.
_NO_DATA = (
    (r"tfevents", "an event file of TensorBoard"),
    (r"(?i)\.(pb|tflite|onnx|h5)$", "a graph or a model"),
    (r"(?i)\.(py|pyc|ipynb|sh|bat|md|rst|cfg|toml|ya?ml|log)$|^(LICEN[CS]E|Makefile|Dockerfile)$", "no training data"),
)
_GRAPH_TEXT = re.compile(rb"(\s|#.*\n)*(node|meta_info_def|graph_def|saved_model_schema_version|embeddings)\s*[:{]")
_HIDDEN = re.compile(r"(?i)\.|(thumbs\.db|desktop\.ini|__MACOSX|__pycache__|(site|dist)-packages|node_modules)$")
#: A saver writes there before it renames.
_SAVE_IN_PROGRESS = re.compile(r"-\d+_temp(_[0-9a-f]{32})?$")
_CONFIG_TEXT = re.compile(rb"(?m)^\s*(model|train_config|train_input_reader)\s*:?\s*\{")
_CHECKPOINT_DATA = re.compile(r"\.data-00000-of-\d{5}$")
_PAIR = ("images", "labels")


class Target(NamedTuple):
    #: "records", "images", "pairs", "list", "annotations", "model_dir", "checkpoint", "config", "label_map", "coco",
    #: or "skipped".
    type: str
    name: str
    #: The files of "records", "images" and "annotations"; the two folders of "pairs".
    paths: Tuple[str, ...] = ()
    #: Why it is "skipped".
    note: str = ""
    #: Whether it only lies in a folder that was named. It may be meant for another machine, or not be meant at all.
    is_incidental: bool = False
    #: Where the images of "annotations" are, if their place tells.
    image_roots: Tuple[str, ...] = ()


def resolve(arguments: Sequence[str]) -> List[Target]:
    """Raises ``UsageError`` for an argument that names nothing to check."""
    found: Dict[str, Target] = {}
    for argument in arguments:
        for target in _of_argument(argument, len(arguments) == 1):
            found.setdefault(target.type + os.path.abspath(target.name), target)
    targets = list(found.values())
    singles = {kind: [t.name for t in targets if t.type == kind] for kind in ("record_file", "image_file", "voc_file")}
    targets = _join_pairs([target for target in targets if target.type not in singles])
    if singles["image_file"]:
        targets.append(Target("images", _common_name(singles["image_file"]), tuple(singles["image_file"])))
    return _annotation_sets(singles["voc_file"]) + targets + record_sets(singles["record_file"])


def record_sets(paths: Sequence[str]) -> List[Target]:
    """Files whose paths differ only in their digits belong together."""
    sets: Dict[str, List[str]] = collections.defaultdict(list)
    for path in paths:
        sets[re.sub(r"\d+", "0", path)].append(path)
    return [Target("records", _common_name(files), tuple(files)) for files in sets.values()]


def of_other_files(root: str, paths: Sequence[str], images: str = "") -> List[Target]:
    """For the files under ``root`` that are neither records, images nor checkpoints. ``images`` is where those are."""
    annotations = [path for path in paths if _XML_NAME.search(path)]
    folders = {os.path.dirname(path) for path in annotations if _is_voc(path)}
    annotations = [path for path in annotations if os.path.dirname(path) in folders and _is_voc(path, or_broken=True)]
    targets = []
    for each in _annotation_sets(annotations):
        mirror = (images + os.path.dirname(each.paths[0])[len(root) :],) if images else ()
        targets.append(each._replace(is_incidental=True, image_roots=mirror))
    targets += [Target("list", path, is_incidental=True) for path in paths if _has_box_columns(path)]
    rest = set(paths).difference(annotations, (target.name for target in targets))
    endings = collections.Counter(os.path.splitext(path)[1].lower() for path in sorted(rest) if _may_be_data(path))
    if endings:
        kinds = [counted(count, printable(ending, 20) + " file") for ending, count in endings.most_common()]
        targets.append(Target("skipped", root, note=listed(kinds, 8)))
    return targets


def files_under(directory: str) -> Iterator[str]:
    for _, files in _walk(directory, lambda directory, names: ()):
        yield from files


def _of_argument(argument: str, is_alone: bool) -> List[Target]:
    fs = file_system(argument)
    if fs.exists(argument + ".index") and not fs.exists(argument):
        return [Target("checkpoint", argument)]
    paths = patterns.expand(fs, argument)
    if not paths:
        if patterns.expand(fs, argument + ".data-?????-of-?????"):
            return [Target("checkpoint", argument)]
        shards = patterns.as_glob(argument)
        raise UsageError(
            "{} matches no file.".format(printable(argument + " ({})".format(shards) * (shards != argument)))
        )
    targets = [target for path in paths for target in (_of_directory(path) if _is_dir(path) else [_of_file(path)])]
    if all(target.type == "skipped" and _is_dir(target.name) for target in targets) and len(paths) == 1 and is_alone:
        raise UsageError("{} holds no record files, images or checkpoints.".format(printable(argument)))
    if len(paths) > 1 and any(target.type == "record_file" and target.name in paths for target in targets[:1000]):
        return [Target("record_file", path) for path in paths]  # A run would read every match as records.
    return targets


def _of_file(path: str) -> Target:
    directory, name = os.path.split(path)
    if name == "checkpoint":
        return Target("model_dir", directory or ".")
    if CHECKPOINT_PART.search(name):
        return Target("checkpoint", CHECKPOINT_PART.sub("", path))
    if IMAGE_ENDING.search(name):
        return Target("image_file", path)
    if file_system(path).is_local and not os.path.isfile(path):
        raise UsageError("{} is no regular file. A check has to seek in it.".format(printable(path)))
    try:
        head = read_head(path)
        kind = sniff.identify(head)
        if kind is not sniff.RECORDS and is_checkpoint_table(path):
            return Target("checkpoint", path)
    except OSError:
        return Target("record_file", path)  # Reading it again reports why.
    what = next((what for pattern, what in _NO_DATA if re.search(pattern, name)), None)
    if what and (kind is not sniff.RECORDS or "tfevents" in name):
        return Target("skipped", path, note="it is " + what)
    if kind is sniff.RECORDS or _RECORD_NAME.search(name):
        return Target("record_file", path)
    if kind.what.endswith(" image"):
        return Target("image_file", path)
    if _XML_NAME.search(name):
        is_voc = _is_voc(path, or_broken=True)
        return Target("voc_file", path) if is_voc else Target("skipped", path, note="it is no Pascal VOC")
    if name.lower().endswith(".json"):
        return Target("coco", path)
    if name.lower().endswith((".jsonl", ".npy", ".npz", ".pkl", ".pickle")):
        return Target("skipped", path, note="check does not know its kind")
    if _GRAPH_TEXT.match(head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")):
        what = "a config of TensorBoard" if name.startswith("projector") else "a graph"
        return Target("skipped", path, note="it is " + what)
    if kind is not sniff.LABEL_MAP and (name.endswith(".config") or _CONFIG_TEXT.search(head.replace(b"\0", b""))):
        return Target("config", path)
    if kind is sniff.LABEL_MAP or name.endswith(".pbtxt"):
        return Target("label_map", path)
    return Target("list" if _LIST_NAME.search(name) else "record_file", path)


def _of_directory(root: str) -> Iterator[Target]:
    images: List[str] = []
    others: List[str] = []
    for directory, files in _walk(root, _claimed):
        names = file_system(directory).listdir(directory)
        is_model_dir = _is_model_dir(directory, names)
        if is_model_dir:
            yield Target("model_dir", directory)
        if _is_pair(directory, names):
            yield Target("pairs", directory, tuple(join(directory, name) for name in _PAIR))
        for path in files:
            name = os.path.basename(path)
            if IMAGE_ENDING.search(name):
                images.append(path)
            elif _CHECKPOINT_DATA.search(name) and not is_model_dir:
                yield Target("checkpoint", CHECKPOINT_PART.sub("", path))
            elif CHECKPOINT_PART.search(name) or name == "checkpoint":
                continue
            elif not _OTHER_NAME.search(name) and _holds_records(path):
                yield Target("record_file", path)
            elif not (is_model_dir and name.endswith(".pbtxt")):
                others.append(path)
    yield from of_other_files(root, others)
    if images:
        yield Target("images", root, tuple(images))


def _annotation_sets(paths: Sequence[str]) -> List[Target]:
    folders: Dict[str, List[str]] = collections.defaultdict(list)
    for path in paths:
        folders[os.path.dirname(path)].append(path)
    return [Target("annotations", _common_name(files), tuple(files)) for files in folders.values()]


def _head_as_ascii(path: str) -> bytes:
    """Enough to search for a few words, in any Unicode encoding. Empty if the file cannot be read."""
    try:
        return read_head(path).replace(b"\0", b"") if is_url(path) or os.path.isfile(path) else b""
    except OSError:
        return b""


def _is_voc(path: str, or_broken: bool = False) -> bool:
    """A broken file has no outer element to tell by."""
    outer = re.search(rb"<([A-Za-z_][\w:.-]*)[\s>/]", re.sub(rb"(?s)<!--.*?-->", b"", _head_as_ascii(path)))
    return outer.group(1) == b"annotation" if outer else or_broken


def _has_box_columns(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv")) and bool(re.search(rb"(?i)x[ _-]?min", _head_as_ascii(path)))


def _may_be_data(path: str) -> bool:
    return not any(re.search(pattern, os.path.basename(path)) for pattern, _ in _NO_DATA)


def _walk(root: str, claimed: Callable[[str, List[str]], Sequence[str]]) -> Iterator[Tuple[str, List[str]]]:
    """Each directory with its files. Links are followed, but no directory is entered twice, and no claimed one."""
    waiting, seen = [] if _SAVE_IN_PROGRESS.search(root) else [root], set()
    while waiting:
        directory = waiting.pop()
        if os.path.realpath(directory) not in seen:
            seen.add(os.path.realpath(directory))
            names = [name for name in file_system(directory).listdir(directory) if not _HIDDEN.match(name)]
            names = [name for name in names if not _SAVE_IN_PROGRESS.search(name)]
            is_dir = {join(directory, name): _is_dir(join(directory, name)) for name in names}
            yield directory, [path for path in is_dir if not is_dir[path]]
            skipped = {join(directory, name) for name in claimed(directory, names)}
            waiting += reversed([path for path in is_dir if is_dir[path] and path not in skipped])


def _is_dir(path: str) -> bool:
    try:
        return file_system(path).stat(path).is_dir
    except OSError:  # A link to nothing.
        return False


def _claimed(directory: str, names: List[str]) -> Sequence[str]:
    """The folders that are not searched: those of a pair or of a Python, and a ledger with its quarantine."""
    if "pyvenv.cfg" in names or "conda-meta" in names:
        return names
    return _PAIR * _is_pair(directory, names) + (DIRECTORY,) * _is_model_dir(directory, names)


def _is_pair(directory: str, names: List[str]) -> bool:
    return all(name in names and _is_dir(join(directory, name)) for name in _PAIR)


def _is_model_dir(directory: str, names: List[str]) -> bool:
    has_state = "checkpoint" in names and not _is_dir(join(directory, "checkpoint"))
    ledger = file_system(directory).listdir(join(directory, DIRECTORY)) if DIRECTORY in names else []
    parts = (re.search(r"-\d+\.(data-\d{5}-of-\d{5}|index)$", name) for name in names)
    return has_state or any(name.startswith("events-") for name in ledger) or any(parts)


def _holds_records(path: str) -> bool:
    try:
        if _RECORD_NAME.search(path):
            return not (os.path.isfile(path) and os.path.getsize(path) and is_checkpoint_table(path))
        return (is_url(path) or os.path.isfile(path)) and sniff.identify(read_head(path)) is sniff.RECORDS
    except OSError:
        return bool(_RECORD_NAME.search(path))


def _join_pairs(targets: List[Target]) -> List[Target]:
    """``check images/ labels/`` means the pair."""
    folders = {os.path.abspath(target.name): target for target in targets if target.type == "images"}
    for path, images in folders.items():
        labels = folders.get(os.path.join(os.path.dirname(path), _PAIR[1]))
        if labels and os.path.basename(path) == _PAIR[0]:
            pair = Target("pairs", "{} + {}".format(images.name, labels.name), (images.name, labels.name))
            targets = [pair if target is images else target for target in targets if target is not labels]
    return targets


def _common_name(paths: Sequence[str]) -> str:
    if len(paths) == 1:
        return paths[0]
    start = os.path.commonprefix(list(paths))
    end = os.path.commonprefix([path[len(start) :][::-1] for path in paths])[::-1]
    return start.rstrip("0123456789") + "*" + end.lstrip("0123456789")
