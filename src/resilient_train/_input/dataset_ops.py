"""What each ``tf.data`` op does to identity, position, random state and reading ahead.

An op goes by its kind: its name without "Experimental", "Dataset" and a version. The guards, the pairing check
and resume all go by these rows, and a test fails when a runtime has an op without one.
"""

import enum
import re
from typing import Dict, NamedTuple, Optional

from resilient_train._tf.shuffle_fusion import SHUFFLE_RENEWS_INPUT

SHARED_SEED = "random ops that share a seed"


class Identity(enum.Enum):
    #: A source, which numbers its elements.
    STARTS = enum.auto()
    #: Each element that comes out is one that went in, or is computed from one.
    KEEPS = enum.auto()
    #: Several elements become one.
    GROUPS = enum.auto()
    #: One element becomes several.
    EXPANDS = enum.auto()
    #: The op is run on guarded elements, but which of them an output comes from is not known.
    FORGETS = enum.auto()
    #: The op inspects, copies or sends away the pipeline above it, so that stays as it is.
    SEALS = enum.auto()


class Position(enum.Enum):
    """What an op decides by an element's position, and so what a missing element would change."""

    ORDER = enum.auto()
    SPLIT = enum.auto()
    #: A ``take`` of an endless input, which holds nothing out.
    LIMIT = enum.auto()
    PARTNER = enum.auto()
    #: For an op without a row.
    UNKNOWN = enum.auto()


class DatasetOp(NamedTuple):
    identity: Identity
    position: Optional[Position] = None
    #: Whether a gap can stand in for an element. It cannot where the op looks at values, or counts outputs.
    passes_gaps: bool = True
    #: Whether it draws from ``seed`` and ``seed2``.
    is_random: bool = False
    #: Whether it may end before its input does. Then nothing above is read further ahead than stock reads it.
    ends_early: bool = False
    #: Whether it can fail on its own, with an error that no guard has seen.
    may_fail: bool = False
    #: Whether an error of its input may be dropped with the elements beside it.
    drops_errors: bool = False
    #: Whether it makes a further iterator of its input when that has ended, also if it is not going to read it.
    renews_input: bool = False
    #: Whether it only speaks of the ops around it, and is left out.
    is_annotation: bool = False


def _each(kinds: str, row: DatasetOp) -> Dict[str, DatasetOp]:
    return dict.fromkeys(kinds.split(), row)


_KEEPS = DatasetOp(Identity.KEEPS)
_DRAWS = DatasetOp(Identity.KEEPS, Position.ORDER, is_random=True)
_FORGETS = DatasetOp(Identity.FORGETS, passes_gaps=False, may_fail=True)

OPS = {
    **_each(
        "Tensor TensorSlice SparseTensorSlice Range TFRecord TextLine FixedLengthRecord CSV", DatasetOp(Identity.STARTS)
    ),
    **_each(
        "Generator Random MatchingFiles LMDB Sql List Load IdentityIndexed FromGraph SnapshotChunk SnapshotReader "
        "SnapshotNestedReader BigtablePrefixKey BigtableRangeKey BigtableSampleKeys BigtableSampleKeyPairs "
        "BigtableScan Ignite Kafka Kinesis SequenceFile",
        DatasetOp(Identity.STARTS, may_fail=True),
    ),
    **_each(
        "Map ParallelMap Concatenate Cache IgnoreErrors Prefetch Sleep ThreadPool PrivateThreadPool "
        "MaxIntraOpParallelism SetStatsAggregator LatencyStats BytesProducedStats NonSerializable Sink",
        _KEEPS,
    ),
    **_each("Options Model Optimize Rewrite Finalize AssertNext AssertPrev", _KEEPS._replace(is_annotation=True)),
    "Repeat": _KEEPS._replace(renews_input=True),
    **_each("Shuffle ShuffleAndRepeat", _DRAWS._replace(renews_input=SHUFFLE_RENEWS_INPUT)),
    "Sampling": _DRAWS,
    "DirectedInterleave": DatasetOp(Identity.KEEPS, Position.ORDER, ends_early=True),
    **_each("Skip Shard", DatasetOp(Identity.KEEPS, Position.SPLIT)),
    "Take": DatasetOp(Identity.KEEPS, Position.SPLIT, ends_early=True),
    "AssertCardinality": DatasetOp(Identity.KEEPS, Position.SPLIT, may_fail=True),
    "Zip": DatasetOp(Identity.GROUPS, Position.PARTNER, ends_early=True),
    **_each("Filter ParallelFilter", DatasetOp(Identity.KEEPS, passes_gaps=False)),
    **_each(
        "Batch PaddedBatch ParallelBatch MapAndBatch GroupByWindow",
        DatasetOp(Identity.GROUPS, passes_gaps=False, may_fail=True),
    ),
    "Unbatch": DatasetOp(Identity.EXPANDS, passes_gaps=False, may_fail=True),
    "FlatMap": DatasetOp(Identity.EXPANDS, passes_gaps=False),
    **_each(
        "Interleave ParallelInterleave LegacyParallelInterleave",
        DatasetOp(Identity.EXPANDS, Position.ORDER, passes_gaps=False),
    ),
    **_each(
        "Unique DenseToSparseBatch GroupByReducer FilterByLastComponent ParseExample "
        "PrependFromQueueAndPaddedBatch BigtableLookup NumaMapAndBatch",
        _FORGETS,
    ),
    "Window": _FORGETS._replace(position=Position.PARTNER, drops_errors=True),
    **_each("Slide SlidingWindow", _FORGETS._replace(position=Position.PARTNER)),
    "Scan": _FORGETS._replace(position=Position.SPLIT),
    "TakeWhile": _FORGETS._replace(ends_early=True),
    **_each(
        "AutoShard Rebatch Snapshot Save DataService ChooseFastest ChooseFastestBranch WrapVariant UnwrapVariant",
        DatasetOp(Identity.SEALS, may_fail=True),
    ),
}

#: Stands for an op that has no row.
UNKNOWN_OP = _FORGETS._replace(position=Position.UNKNOWN, ends_early=True, drops_errors=True)


def row_of(kind: str) -> DatasetOp:
    return OPS.get(kind, UNKNOWN_OP)


def describe_op(kind: str) -> str:
    """As a user would write it, such as "Dataset.padded_batch"."""
    return (
        "Dataset." + re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
        if kind in OPS
        else "the op {}Dataset".format(kind)
    )
