"""Times the check of one detection record, as training runs it. Run: python benchmarks/annotations.py"""

import tempfile
import time
import types

from resilient_train._detection.records import checked_records
from resilient_train._input.context import GraphInputs
from resilient_train._input.guarded_dataset import guarded
from resilient_train._tf import tf

BATCH, BATCHES = 100, 20


def record(session: tf.Session) -> bytes:
    """A noisy JPEG of 640x480, with four boxes."""
    pixels = tf.cast(tf.random_uniform([480, 640, 3], 100, 140), tf.uint8)
    example = tf.train.Example()
    features = example.features.feature
    features["image/encoded"].bytes_list.value.append(session.run(tf.image.encode_jpeg(pixels)))
    features["image/object/class/text"].bytes_list.value.extend([b"cat"] * 4)
    for name, value in (("xmin", 0.25), ("xmax", 0.5), ("ymin", 0.25), ("ymax", 0.5)):
        features["image/object/bbox/" + name].float_list.value.extend([value] * 4)
    return example.SerializeToString()


def main() -> None:
    with tf.Graph().as_default(), tf.Session() as session, tempfile.TemporaryDirectory() as directory:
        reader = types.SimpleNamespace(label_map_path=directory + "/labels.pbtxt")
        with open(reader.label_map_path, "w") as file:
            file.write("item { id: 1 name: 'cat' }")
        context = GraphInputs.of_graph()
        records = tf.data.Dataset.from_tensors(record(session)).repeat()
        iterator = guarded(
            context, checked_records(context, records, reader, 1).batch(BATCH)
        ).make_initializable_iterator()
        step = tf.size(iterator.get_next())
        session.run(iterator.initializer)
        session.run(step)
        start = time.process_time()
        for _ in range(BATCHES):
            session.run(step)
        print("{:.2f} ms of processor time for a record".format((time.process_time() - start) / BATCH / BATCHES * 1e3))


if __name__ == "__main__":
    main()
