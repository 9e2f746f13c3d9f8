"""Names a JPEG that is cut short, where the script has asked to decode as much of it as there is."""

import os
from typing import Any, Optional

import numpy as np

from resilient_train._ledger import Ledger
from resilient_train._text import printable
from resilient_train._tf import function_defs
from resilient_train._tf.functions import add_observer

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def with_cut_jpegs_named(definition: Any, context: Any) -> Any:
    """A function of the input, or a copy of it that warns."""
    lenient = [
        node
        for node in definition.node_def
        if node.op in ("DecodeJpeg", "DecodeAndCropJpeg")
        and "try_recover_truncated" in node.attr
        and node.attr["try_recover_truncated"].b
    ]
    if not lenient:
        return definition
    copy = function_defs.edited(definition)
    nodes = {node.name: node for node in copy.node_def}
    for decoder in (nodes[node.name] for node in lenient):
        source = nodes.get(function_defs.node_name(decoder.input[0]))
        path = source.input[:1] if source is not None and source.op == "ReadFile" else []
        add_observer(copy, decoder, [decoder.input[0], *path], lambda *given: _check(context.ledger, *given))
    return copy


def _check(ledger: Ledger, data: bytes, path: Optional[bytes] = None) -> Any:
    if data.startswith(b"\xff\xd8") and data.rfind(_END_OF_IMAGE) < data.rfind(_START_OF_SCAN):
        name = printable(os.fsdecode(path)) if path else "A JPEG of {:,} bytes".format(len(data))
        ledger.warn_once(
            name
            + " is cut short. Since the script decodes with try_recover_truncated, it is used with a part missing. "
            "Get the image again, or leave it out."
        )
    return np.int64(0)
