"""Recognises the modules of the Object Detection API by their names."""

import re
from typing import Optional

_MODULE = re.compile(
    r"(^|\.)object_detection\."
    r"(utils\.(config_util|variables_helper)|builders\.dataset_builder|(legacy\.)?trainer|model_lib)$"
)


def part_of(name: str) -> Optional[str]:
    """The last part of the name, for a module that has functions to patch."""
    return name.rpartition(".")[2] if _MODULE.search(name) else None
