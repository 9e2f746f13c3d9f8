"""Each input ends after one pass through all of its data."""

import numpy as np
import pytest

from resilient_train._dry_run.one_pass import ONE_PASS, Pass
from resilient_train._tf import VERSION, tf
from tests.support import experimental

pytestmark = pytest.mark.skipif(VERSION < (1, 12), reason="tf.data has few of these")
Dataset = tf.data.Dataset


def numbers(first=0):
    return Dataset.from_tensor_slices(np.arange(first, first + 10))


def first(number, *others):
    return number


PIPELINES = {
    "for ever": lambda: numbers().repeat(),
    "epochs, twice": lambda: numbers().repeat(3).shuffle(100).repeat(count=tf.constant(2, tf.int64)),
    "fused with shuffle": lambda: numbers().apply(experimental.shuffle_and_repeat(5)),
    "inside interleave": lambda: Dataset.range(2).interleave(lambda at: numbers().shard(2, at).repeat(), 2),
    "a range": lambda: Dataset.range(10).repeat(),
    "beside constants": lambda: Dataset.zip((numbers().repeat(), Dataset.from_tensors(1).repeat())).map(first),
    "beside a counter": lambda: Dataset.zip((numbers().repeat(), experimental.Counter())).map(first),
    "enumerated": lambda: Dataset.range(10).repeat().apply(experimental.enumerate_dataset()).map(lambda _, x: x),
    "sampled": lambda: experimental.sample_from_datasets([numbers().take(2).repeat(), numbers().skip(2).repeat()]),
    "chosen": lambda: experimental.choose_from_datasets(
        [numbers().take(2).repeat(), numbers().skip(2).repeat()], Dataset.range(2).repeat()
    ),
}


def read(build):
    with tf.Graph().as_default() as graph, ONE_PASS.active(object()):
        iterator = build().take(100).batch(100).make_initializable_iterator()
        with tf.Session() as session:
            session.run(iterator.initializer)
            return sorted(session.run(iterator.get_next())), Pass.of(graph)


@pytest.mark.parametrize("name", PIPELINES)
def test_each_example_comes_once(name):
    found, facts = read(PIPELINES[name])
    assert found == list(range(10)) and not facts.may_end_early


def test_it_is_known_when_the_shorter_of_two_streams_may_end_the_pass():
    found, facts = read(lambda: Dataset.zip((numbers().repeat(), numbers().take(4).repeat())).map(first))
    assert found == list(range(4)) and facts.may_end_early
