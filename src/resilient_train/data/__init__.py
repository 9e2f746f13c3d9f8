"""Input guards as explicit building blocks."""

from resilient_train.data._blocks import TFRecordDataset, guard_map

__all__ = ["TFRecordDataset", "guard_map"]
