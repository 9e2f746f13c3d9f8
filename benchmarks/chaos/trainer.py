"""A stock training script with a saboteur inside. It reads job.json and *.record in its working directory."""

import glob
import importlib
import json
import time
from typing import Any, Dict, Tuple

import numpy as np
import tensorflow
from plan import BATCH, SAVE_EVERY, Fault, append
from saboteur import WEIGHT_BYTES, Saboteur

tf = tensorflow.compat.v1 if tensorflow.__version__.startswith("2") else tensorflow
MODEL_DIR = "model"


def load(record: Any) -> Dict[str, Any]:
    number = tf.FixedLenFeature([], tf.int64)
    spec = {"id": number, "label": number, "image/encoded": tf.FixedLenFeature([], tf.string)}
    features = tf.parse_single_example(record, spec)
    image = tf.reshape(tf.image.decode_jpeg(features["image/encoded"], channels=3), [16, 16, 3])
    return {"id": features["id"], "label": features["label"], "image": tf.cast(image, tf.float32) / 255}


class Trainer(tf.train.SessionRunHook):
    """Has a method for each way to train. As a hook, it times the steps."""

    def __init__(self, job: Dict[str, Any]) -> None:
        self._job = job
        self._saboteur = Saboteur(tf, [Fault(*fault) for fault in job["faults"]], MODEL_DIR)
        # More threads would add up floats in an order of their own.
        self._config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=2)
        self._step, self._started = 0, 0.0

    def estimator(self) -> None:
        def model_fn(features: Dict[str, Any], mode: str) -> Any:
            loss, train_op = self._model(features)
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

        config = tf.estimator.RunConfig(MODEL_DIR, save_checkpoints_steps=SAVE_EVERY, session_config=self._config)
        estimator = tf.estimator.Estimator(model_fn, config=config)
        self._saboteur.before_training()
        estimator.train(self._input, [self], max_steps=self._job["steps"])

    def slim(self) -> None:
        is_contrib = tensorflow.__version__.startswith("1.12")
        learning = (tf.contrib.slim if is_contrib else importlib.import_module("tf_slim")).learning
        loss, update = self._model(self._input())
        with tf.control_dependencies([update]):
            train_op = tf.identity(loss)
        saver = tf.train.Saver()

        def train_step(session: Any, *args: Any) -> Any:
            self.before_run(None)
            result = learning.train_step(session, *args)
            self.after_run(None, None)
            if self._step % SAVE_EVERY == 0:  # Slim's own saves go by the clock, so none may fall between two faults.
                saver.save(session, MODEL_DIR + "/model.ckpt", self._step)
            return result

        self._saboteur.before_training()
        options = {"saver": saver, "save_interval_secs": 2, "session_config": self._config, "log_every_n_steps": 100}
        learning.train(train_op, MODEL_DIR, train_step, number_of_steps=self._job["steps"], **options)

    def before_run(self, run_context: Any) -> None:
        self._started = time.perf_counter()

    def after_run(self, run_context: Any, run_values: Any) -> None:
        append("steps.jsonl", step=self._step, secs=time.perf_counter() - self._started)
        self._saboteur.after_step()

    def _input(self) -> Any:
        paths, kind, epochs = sorted(glob.glob("*.record")), self._job["input"], self._job["epochs"]
        if kind == "queues":
            _, record = tf.TFRecordReader().read(tf.train.string_input_producer(paths, epochs))
            return tf.train.shuffle_batch(load(record), BATCH, 96, 64, num_threads=2, allow_smaller_final_batch=True)
        if kind == "unseeded":
            files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths))
            examples = files.interleave(tf.data.TFRecordDataset, 2).map(load, 2).repeat(epochs).shuffle(64)
        else:
            examples = tf.data.TFRecordDataset(paths).map(load, 2).shuffle(64, seed=2).repeat(epochs)
        if not self._job["faults"]:
            examples = examples.filter(lambda example: example["id"] < self._job["examples"])
        batch = examples.batch(BATCH).prefetch(2).make_one_shot_iterator().get_next()
        if self._job["faults"]:
            return batch
        return {name: tf.boolean_mask(column, batch["label"] < 10) for name, column in batch.items()}

    def _factors(self, step_before: int) -> Any:
        self._step = int(step_before) + 1
        return np.array(self._saboteur.in_step(self._step), np.float32)

    def _model(self, features: Dict[str, Any]) -> Tuple[Any, Any]:
        """A small CNN. The variable "seen" counts how often each example was trained on."""
        global_step, ids = tf.train.get_or_create_global_step(), features["id"]
        factors = tf.reshape(tf.py_func(self._factors, [global_step], tf.float32), [2])

        def weights(name: str, *shape: int) -> Any:
            start = np.random.RandomState(len(name)).normal(0, 0.05, shape)
            return tf.get_variable(name, shape, initializer=tf.constant_initializer(start))

        tf.get_variable("ballast", [WEIGHT_BYTES // 4], initializer=tf.zeros_initializer(), trainable=False)
        seen = tf.get_variable("seen", [self._job["examples"]], tf.int64, tf.zeros_initializer(), trainable=False)
        hidden = tf.nn.relu(tf.nn.conv2d(features["image"], weights("first", 3, 3, 3, 8), [1, 1, 1, 1], "SAME"))
        hidden = tf.nn.relu(tf.nn.conv2d(hidden, weights("second", 3, 3, 8, 16), [1, 2, 2, 1], "SAME"))
        logits = tf.matmul(tf.reduce_mean(hidden, [1, 2]), weights("readout", 16, 10))
        loss = tf.losses.sparse_softmax_cross_entropy(features["label"], logits) * factors[0]
        optimizer = tf.train.AdamOptimizer(0.01)
        gradients = [(gradient * factors[1], variable) for gradient, variable in optimizer.compute_gradients(loss)]
        with tf.control_dependencies([loss, tf.scatter_add(seen, ids, tf.ones_like(ids))]):
            return loss, optimizer.apply_gradients(gradients, global_step)


if __name__ == "__main__":
    if tf is not tensorflow:
        tf.disable_v2_behavior()
    with open("job.json") as job_file:
        settings = json.load(job_file)
    getattr(Trainer(settings), settings["way"])()
