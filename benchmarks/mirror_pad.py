"""Times ``mirror_pad`` against ``tf.pad``, on paddings that both can do. Run: python benchmarks/mirror_pad.py"""

import statistics
import time
from typing import Callable, Tuple

import numpy as np

from resilient_train import augment
from resilient_train._tf import VERSION, tf

SIZES = [(32, 128), (224, 224), (600, 800)]
PADDINGS = [[8, 8], [8, 8], [0, 0]]
PAIRS = 101
SAMPLE_SECS = 0.005


def secs_per_call(run: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return (time.perf_counter() - start) / calls


def compare(size: Tuple[int, int], known: str) -> Tuple[float, float, float]:
    """The median seconds of ``tf.pad`` and of ``mirror_pad``, and the median of their ratio in a pair.

    ``known`` is what the graph knows before it runs: the "shape" and the amounts, the "amounts", or "nothing".
    """
    with tf.Graph().as_default(), tf.Session() as session:
        # Variables, so that nothing is fed and nothing is folded into a constant.
        pixels = tf.Variable(np.random.RandomState(0).rand(*size, 3).astype(np.float32))
        image = tf.reshape(pixels, tf.Variable([*size, 3]))
        image.set_shape([*size, 3] if known == "shape" else [None, None, 3])
        paddings = tf.Variable(PADDINGS).value() if known == "nothing" else PADDINGS
        padded = [tf.pad(image, paddings, "REFLECT"), augment.mirror_pad(image, paddings)]
        session.run(tf.global_variables_initializer())
        np.testing.assert_array_equal(*session.run(padded))
        runs = [session.make_callable(tensor) for tensor in padded]
        for run in runs:
            run()
        calls = max(1, round(SAMPLE_SECS / secs_per_call(runs[0], 5)))
        pairs = []
        for index in range(PAIRS):
            order = (0, 1) if index % 2 else (1, 0)
            secs = {which: secs_per_call(runs[which], calls) for which in order}
            pairs.append((secs[0], secs[1], secs[0] / secs[1]))
    theirs, ours, speed = (statistics.median(pair[column] for pair in pairs) for column in range(3))
    return theirs, ours, speed


def main() -> None:
    print("TensorFlow {}.{}, float32 RGB, medians of {} interleaved pairs".format(*VERSION, PAIRS))
    print("{:<10} {:<9} {:>11} {:>15} {:>6}".format("image", "known", "tf.pad (us)", "mirror_pad (us)", "speed"))
    for size in SIZES:
        for known in ("shape", "amounts", "nothing"):
            theirs, ours, speed = compare(size, known)
            label = "{}x{}".format(*size)
            print("{:<10} {:<9} {:>11.0f} {:>15.0f} {:>6.2f}".format(label, known, theirs * 1e6, ours * 1e6, speed))


if __name__ == "__main__":
    main()
