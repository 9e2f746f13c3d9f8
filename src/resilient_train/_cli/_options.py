"""The options that ``check`` and ``repair`` share."""

import argparse
import functools
import os

from resilient_train._check.settings import DEFAULT_MIN_SIZE, Settings
from resilient_train._cli._terminal import at_least_one
from resilient_train._detection.label_map import read_label_map
from resilient_train._errors import UsageError
from resilient_train._policy import core_count
from resilient_train._user_files import UnreadableFileError


def add_check_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    number = functools.partial(add, type=at_least_one, metavar="N")
    several = functools.partial(add, action="append", default=[], metavar="NAME")
    add("--label-map", metavar="FILE", help="check the classes of boxes against this, and count them")
    number("--num-classes", help="check the classes of boxes, labels and masks against this, and count them")
    several("--label-key", help="the feature or column with the class (default: image/class/label)")
    several("--mask-key", help="the feature with the mask (default: image/segmentation/class/encoded)")
    several("--ignore-label", type=int, metavar="N", help="a label that is not trained on (default: 255 in masks)")
    add("--framing-only", action="store_true", help="only the checksums of record files: fast, and needs no TensorFlow")
    number("--min-size", help="least height and width (default: {} in files, 1 in records)".format(DEFAULT_MIN_SIZE))
    number("--max-pixels", help="refuse, without decoding it, an image that declares more (default: 178,956,970)")
    number("--max-record-bytes", default=Settings().max_record_bytes, help="largest record or image (default: 512 MiB)")
    several("--varying", help="a feature that is optional, of any length, or NaN on purpose")
    add("--strict", action="store_true", help="a record that stands out from the rest is a fault, and not a warning")
    number("--jobs", default=core_count(), help="cores to use (default: all)")


def settings_of(options: argparse.Namespace, max_listed: int) -> Settings:
    if options.framing_only and (options.label_map or options.num_classes or options.mask_key):
        raise UsageError("--framing-only looks into no record, so it cannot check classes. Leave one option out.")
    if (options.label_key or options.ignore_label) and not options.num_classes:
        raise UsageError("Labels are checked against the number of classes. Give it with --num-classes.")
    try:
        label_map = read_label_map(options.label_map) if options.label_map else None
    except UnreadableFileError as error:
        raise UsageError("--label-map {}".format(error)) from error
    return Settings(
        framing_only=options.framing_only,
        label_map=label_map,
        num_classes=options.num_classes,
        is_detection=bool(label_map),
        min_size=options.min_size,
        max_pixels=options.max_pixels,
        max_record_bytes=options.max_record_bytes,
        varying=frozenset(options.varying),
        strict=options.strict,
        label_keys=tuple(map(os.fsencode, options.label_key)),
        mask_keys=tuple(map(os.fsencode, options.mask_key)),
        ignored_labels=frozenset(options.ignore_label),
        jobs=options.jobs,
        max_listed=max_listed,
    )
