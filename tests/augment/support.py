"""Runs ops on arrays, and makes examples and files."""

import io
import itertools

import numpy as np
import pytest

from resilient_train._tf import VERSION, tf

IMAGE = (tf.uint8, [None, None, 3])
MASK = (tf.int32, [None, None])
BOXES = (tf.float32, [None, 4])


def compiled(build, *inputs, optimized=True):
    """Builds ``build`` on placeholders in a graph of its own, and returns a function that runs it on arrays."""
    config = tf.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    if not optimized and VERSION >= (1, 12):
        config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default():
        placeholders = [tf.placeholder(dtype, shape) for dtype, shape in inputs]
        outputs = build(*placeholders)
        session = tf.Session(config=config)
    return lambda *values: session.run(outputs, {placeholders[i]: value for i, value in enumerate(values)})


def on_examples(op, *args, **kwargs):
    """Skips the graph optimizer, which takes longer than the test. The conformance tests run each op with it."""

    def build(image, mask, boxes):
        return op(image, *args, mask=mask, boxes=boxes, **kwargs)

    return compiled(build, IMAGE, MASK, BOXES, optimized=False)


def failure(run, *values):
    """The text of the assertion that fails."""
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        run(*values)
    _, marker, text = raised.value.message.partition("assertion failed: [")
    assert marker, raised.value.message
    return text.splitlines()[0].rstrip()[:-1]


def example(height, width, random=None):
    """An image, a mask that numbers its pixels from 1, and up to three boxes."""
    random = random or np.random.RandomState(0)
    image = random.randint(0, 256, (height, width, 3)).astype(np.uint8)
    mask = np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width)
    corners = np.sort(random.randint(0, 21, (random.randint(4), 2, 2)) / 20, axis=1)
    return image, mask, corners.reshape(-1, 4).astype(np.float32)


def examples():
    """Every size from 1x1 to 5x5, and some larger ones."""
    random = np.random.RandomState(1)
    sizes = [*itertools.product(range(1, 6), repeat=2), (1, 40), (40, 1), *random.randint(6, 25, (10, 2)).tolist()]
    return [example(height, width, random) for height, width in sizes]


def encoded(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()
