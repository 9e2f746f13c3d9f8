"""Reads from a ``pipeline.config`` the files that it points to, and the number of classes."""

from typing import NamedTuple, Optional, Tuple

from resilient_train._detection import text_format
from resilient_train._user_files import UnreadableFileError, as_path, read_text

SECTIONS = ("model", "train_config", "train_input_reader", "eval_config", "eval_input_reader", "graph_rewriter")


class InputReader(NamedTuple):
    #: "train" or "eval".
    role: str
    #: Paths and globs. Empty for a reader that is no ``tf_record_input_reader``.
    input_paths: Tuple[str, ...]
    label_map_path: str = ""


class PipelineConfig(NamedTuple):
    """The parts that name files. A trainer that holds the config as a proto can fill this in itself."""

    path: str
    num_classes: Optional[int]
    readers: Tuple[InputReader, ...]
    fine_tune_checkpoint: str = ""
    #: Set if the file is not plain UTF-8, which is all that the detection API reads.
    odd_encoding: str = ""


def read_pipeline_config(path: str) -> PipelineConfig:
    """Raises ``UnreadableFileError``, with the line and the cause. Fields that name no file are not checked."""
    text = read_text(path)
    root = text_format.parse(path, text.content)
    for field in root.fields:
        if field.name not in SECTIONS:
            problem = "{} is no section of a pipeline config ({}). Look for a }} too many above it."
            raise UnreadableFileError(path, problem.format(field.name, ", ".join(SECTIONS)), field.line)
    architectures = root.child("model").fields
    if not architectures:
        raise UnreadableFileError(path, "it has no model { ... } section, so it is no pipeline config.")
    blocks = [("train", root.child("train_input_reader"))]
    blocks += [("eval", field.children) for field in root.all("eval_input_reader", "message")]
    return PipelineConfig(
        path,
        root.child("model").child(architectures[-1].name).integer("num_classes"),
        tuple(_reader(role, block) for role, block in blocks if block.fields),
        as_path(root.child("train_config").string("fine_tune_checkpoint")),
        text.odd_encoding,
    )


def _reader(role: str, block: text_format.Message) -> InputReader:
    paths = block.child("tf_record_input_reader").all("input_path", "string")
    return InputReader(role, tuple(as_path(field.text) for field in paths), as_path(block.string("label_map_path")))
