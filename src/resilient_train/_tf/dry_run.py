"""The private parts of TensorFlow that a dry run stands in for."""

import contextlib
import re
from importlib import import_module
from typing import Any, Iterator, List, Tuple

from resilient_train._tf.core import internal, tf

Name = Tuple[Any, str]

_DATASET_MODULES = (
    "data.ops.dataset_ops",
    "data.ops.zip_op",
    "data.ops.directed_interleave_op",
    "data.experimental.ops.interleave_ops",
    "data.experimental.ops.shuffle_ops",
)
#: By their names in ``tf.io.gfile``, those in ``file_io`` and in ``tf.gfile``.
_FILE_FUNCTIONS = {
    "copy": ("copy", "Copy"),
    "rename": ("rename", "Rename"),
    "remove": ("delete_file", "Remove"),
    "rmtree": ("delete_recursively", "DeleteRecursively"),
    "mkdir": ("create_dir", "MkDir"),
    "makedirs": ("recursive_create_dir", "MakeDirs"),
}
_UPDATE = re.compile(r"(Resource)?(Sparse)?Apply")


def dataset_classes(name: str) -> List[Any]:
    """The classes behind a transformation, as "Zip". Their modules and their underscores differ by release."""
    found = []
    for module in _DATASET_MODULES:
        with contextlib.suppress(ImportError):
            found += [vars(internal(module)).get(start + name + "Dataset") for start in ("", "_")]
    return [kind for kind in dict.fromkeys(found) if isinstance(kind, type)]


def op_of(dataset: Any) -> Any:
    return (dataset._variant_tensor if hasattr(dataset, "_variant_tensor") else dataset._as_variant_tensor()).op


def map_datasets(function: Any, datasets: Any) -> Any:
    return internal("data.util.nest").map_structure(function, datasets)


def flat_datasets(datasets: Any) -> List[Any]:
    return internal("data.util.nest").flatten(datasets)


def epoch_limiter() -> Name:
    """What ``string_input_producer`` and all its kin count epochs with."""
    return internal("training.input"), "limit_epochs"


def feeding_queue_makers() -> Iterator[Name]:
    """What ``numpy_input_fn`` and ``pandas_input_fn`` fill their queues with."""
    for package in ("tensorflow_estimator.python", "tensorflow.python"):
        with contextlib.suppress(ImportError):
            yield import_module(package + ".estimator.inputs.queues.feeding_functions"), "_enqueue_data"
            return


def file_io() -> Any:
    return internal("lib.io.file_io")


def event_writer_class() -> Any:
    return internal("summary.writer.event_file_writer").EventFileWriter


def gradient_tape_classes() -> List[Any]:
    tape = getattr(tf, "GradientTape", None)
    return [tape] if tape else []


def is_update(op: Any) -> bool:
    """Whether an op is an optimizer's, or computes gradients for one."""
    return bool(_UPDATE.match(op.type)) or (op.type.startswith("Assign") and op.name.startswith("training/"))


def train_spec_of(executor: Any) -> Any:
    return executor._train_spec


def training_input(estimator: Any, input_fn: Any) -> Tuple[Any, List[Any]]:
    """The features and the labels, and the hooks that start their iterator."""
    tf.set_random_seed(estimator.config.tf_random_seed)
    tf.train.get_or_create_global_step()
    features, labels, *hooks = estimator._get_features_and_labels_from_input_fn(input_fn, "train")
    return (features, labels), list(hooks[0]) if hooks else []


def callable_makers() -> List[Name]:
    session = internal("client.session").BaseSession
    return [(session, name) for name in ("_make_callable_from_options",) if hasattr(session, name)]


def checkpoint_writers() -> List[Name]:
    objects = getattr(tf.train, "Checkpoint", None)
    names = [(objects, name) for name in ("save", "write", "_write") if hasattr(objects, name)]
    return [(tf.train.Saver, "save"), *names]


def file_functions(name: str) -> List[Name]:
    """Each place that holds the function which ``tf.io.gfile`` calls ``name``. Its other forms call these."""
    own, old = _FILE_FUNCTIONS[name]
    if not hasattr(file_io(), own + "_v2"):
        return [(file_io(), own), (tf.gfile, old)]
    modules = [getattr(getattr(api, "io", None), "gfile", None) for api in (tf, import_module("tensorflow"))]
    return [(file_io(), own + "_v2"), *[(module, name) for module in dict.fromkeys(modules) if module]]
