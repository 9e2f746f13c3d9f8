"""Fuzzes the label-map reader beside protobuf's: python benchmarks/fuzz/label_maps.py -max_total_time=600

A byte from 0xC0 on stands for a word of the format, so that most inputs get past the first token.
"""

import sys
import warnings

import atheris
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

with atheris.instrument_imports(include=["resilient_train"]):
    from memory import DISK

    from resilient_train._detection.label_map import read_label_map
    from resilient_train._detection.pipeline_config import read_pipeline_config
    from resilient_train._user_files import UnreadableFileError

SCHEMA = """
name: "label_map.proto"
message_type {
  name: "Item"
  field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "id" number: 2 type: TYPE_INT32 label: LABEL_OPTIONAL }
  field { name: "display_name" number: 3 type: TYPE_STRING label: LABEL_OPTIONAL }
}
message_type { name: "Map" field { name: "item" number: 1 type: TYPE_MESSAGE type_name: "Item" label: LABEL_REPEATED } }
"""
WORDS = (
    "item {|}\n| id: | name: | display_name: |item { id: 2 name: 'b' }|background|\\303|\\251|\\u00e9|\\x|\\\\"
    "|\\U0001f600|\u00e9|\u2019|\ufeff|\u2028|\u00a0|# |0x|<!--|-->|model { ssd { num_classes: "
    "|train_input_reader {|tf_record_input_reader {| input_path: |eval_input_reader {"
).split("|")

_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(SCHEMA, descriptor_pb2.FileDescriptorProto()))
Map = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Map"))


def read(data, reader=read_label_map):
    """None for a refusal, which is the only exception allowed."""
    DISK.write("typed", data)
    try:
        return reader("typed")
    except UnreadableFileError as error:
        assert str(error).isprintable() and error.problem
        assert 0 <= error.line <= data.count(b"\n") + data.count(b"\r") + 1
        return None


def as_protobuf_reads(text):
    try:
        return [(item.id, item.name, item.display_name) for item in text_format.Merge(text, Map()).item]
    except (text_format.ParseError, ValueError):
        return None


def one_input(data):
    read(data)
    text = "".join(WORDS[byte % len(WORDS)] if byte >= 0xC0 else chr(byte & 0x7F) for byte in data).lstrip("\ufeff")
    read(text.encode(), read_pipeline_config)
    text = text.replace("\r", "\n")
    for form in ("{}", "item {{ id: 1 name: '{}' }}", "item {{ name: 'a' id: {} }}", "item {{ id: 7 name: 'a' {} }}"):
        compare(form.format(text))


def compare(text):
    found = read(text.encode())
    if found is None or found.odd_encoding:
        return
    assert 0 < found.max_id < 2**31 and found.ids_by_text()
    assert as_protobuf_reads(text) in (None, list(found.items)), "the detection API would see other classes"
    for encoding in ("utf-8-sig", "utf-16"):
        assert read(text.replace("\n", "\r\n").encode(encoding)).items == found.items


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    atheris.Setup(sys.argv[:1] + ["-timeout=20", "-max_len=200", "-len_control=0"] + sys.argv[1:], one_input)
    atheris.Fuzz()
