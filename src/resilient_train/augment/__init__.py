"""Image ops that work on any image of at least one pixel, and checks for the examples that cannot be used.

Every op takes one example. A geometric op also takes a ``mask`` and normalised ``[ymin, xmin, ymax, xmax]``
``boxes``, and returns what it was given: the image alone, or a tuple in the order image, mask, boxes.
"""

from resilient_train.augment._boxes import clip_boxes, has_area
from resilient_train.augment._decoding import decode_image
from resilient_train.augment._geometry import extract_patches, random_crop, random_flip, random_scale, resize_to_fit
from resilient_train.augment._padding import mirror_pad, pad_to_size, random_padding
from resilient_train.augment._validation import assert_valid, is_valid

__all__ = [
    "assert_valid",
    "clip_boxes",
    "decode_image",
    "extract_patches",
    "has_area",
    "is_valid",
    "mirror_pad",
    "pad_to_size",
    "random_crop",
    "random_flip",
    "random_padding",
    "random_scale",
    "resize_to_fit",
]
