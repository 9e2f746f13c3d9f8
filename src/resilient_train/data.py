"""Input guards as explicit building blocks, for code that wants no patching."""

import os
from typing import Any, Callable, Optional

from resilient_train._errors import ResilientTrainError
from resilient_train._files import PathLike
from resilient_train._input.context import GraphInputs, supported
from resilient_train._input.guarded_dataset import with_guard
from resilient_train._input.queue_reader import QueueReader
from resilient_train._patching.datasets import DATASETS
from resilient_train._policy import Policy
from resilient_train._tf import datasets, tf
from resilient_train._tf.core import executing_eagerly


def graph_context(policy: Optional[Policy], model_dir: Optional[PathLike]) -> GraphInputs:
    if executing_eagerly():
        raise ResilientTrainError(
            "The guards work in graph mode. Call this inside an input_fn, or inside `with tf.Graph().as_default():`."
        )
    return GraphInputs.of_graph(policy, None if model_dir is None else os.fsdecode(model_dir))


def _with_guard(context: GraphInputs, stock: Any) -> Any:
    """Where the whole input gets guards, that covers this op too."""
    return stock if DATASETS.scope else with_guard(context, stock)


@datasets.without_autograph
def TFRecordDataset(
    filenames: Any,
    compression_type: Any = None,
    buffer_size: Any = None,
    num_parallel_reads: Any = None,
    *,
    model_dir: Optional[PathLike] = None,
    policy: Optional[Policy] = None,
) -> Any:
    """``tf.data.TFRecordDataset`` that delivers every intact record of a damaged file, and reports the rest.

    Args:
        filenames: As for TensorFlow's; path objects work too.
        compression_type: Accepted and not needed: the compression is recognised for each file.
        buffer_size: Accepted and not needed.
        num_parallel_reads: As for TensorFlow's.
        model_dir: Where the ledger goes. Without one, here or on a ``DataBudgetHook``, faults are only logged.
        policy: For all guards of this graph.
    """
    context = graph_context(policy, model_dir)
    if isinstance(filenames, (list, tuple, os.PathLike)):
        names = [filenames] if isinstance(filenames, os.PathLike) else filenames
        filenames = [os.fspath(name) if isinstance(name, os.PathLike) else name for name in names]
    if not supported(context):
        return tf.data.TFRecordDataset(filenames, compression_type, buffer_size)
    stock = tf.data.TFRecordDataset(filenames, compression_type, buffer_size, num_parallel_reads)
    return _with_guard(context, stock)


@datasets.without_autograph
def guard_map(
    dataset: Any,
    map_func: Callable[..., Any],
    num_parallel_calls: Any = None,
    *,
    model_dir: Optional[PathLike] = None,
    policy: Optional[Policy] = None,
) -> Any:
    """``dataset.map(map_func, num_parallel_calls)`` that skips, names and quarantines an element with a data error.

    ``model_dir`` and ``policy`` are as for ``TFRecordDataset``.
    """
    if not datasets.is_dataset(dataset):
        raise TypeError("guard_map takes the dataset first and the function second, but got {!r}.".format(dataset))
    context = graph_context(policy, model_dir)
    stock = dataset.map(map_func, num_parallel_calls)
    return _with_guard(context, stock) if supported(context) else stock


class TFRecordReader(QueueReader):
    """``tf.TFRecordReader`` that delivers every intact record of a damaged file, and reports the rest.

    Args:
        name: Accepted and not needed.
        options: Accepted and not needed: the compression is recognised for each file.
        model_dir: As for ``TFRecordDataset``.
        policy: As for ``TFRecordDataset``.
    """

    def __init__(
        self,
        name: Optional[str] = None,
        options: Any = None,
        *,
        model_dir: Optional[PathLike] = None,
        policy: Optional[Policy] = None,
    ) -> None:
        super().__init__(graph_context(policy, model_dir))


__all__ = ["TFRecordDataset", "TFRecordReader", "guard_map"]
