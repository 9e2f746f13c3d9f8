"""Input guards as explicit building blocks."""

from resilient_train.data._blocks import TFRecordDataset, TFRecordReader, guard_map

__all__ = ["TFRecordDataset", "TFRecordReader", "guard_map"]
