"""The TFRecord format, without TensorFlow.

``scan`` walks a file from ``sources`` by its ``framing``, and accounts for each byte. After damage, ``resync`` finds
the next record. ``sniff`` says what a file is that holds none, and ``example`` reads inside a record.
"""

from resilient_train._tfrecord.scan import Batch, Damage, FlakyRead, NotRecords, RecordFile, ScanItem

__all__ = ["Batch", "Damage", "ScanItem", "FlakyRead", "NotRecords", "RecordFile"]
