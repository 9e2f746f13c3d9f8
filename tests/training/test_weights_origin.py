"""Each training and evaluation call says where its weights came from."""

import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from tests.support import estimator, numbers_input
from tests.training.loops import slim_graph, slim_learning

pytestmark = pytest.mark.tf14


class Heard:
    def __init__(self):
        self._events = []
        self.policy = rt.Policy(on_event=self._events.append)

    @property
    def origins(self):
        details = [event.details for event in self._events if event.kind == "weights"]
        return [(each["mode"], each["origin"], each["checkpoint"], each["share"]) for each in details]

    @property
    def warnings(self):
        return [each.message for each in self._events if each.kind == "warning" and "not guarded" not in each.message]


@pytest.fixture
def heard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Heard()


def build():
    """The body has three quarters of the weights."""
    body, head = tf.get_variable("body", [6]), tf.get_variable("head", [2])
    loss = tf.reduce_sum(body) + tf.reduce_sum(head)
    return body, loss, tf.train.GradientDescentOptimizer(0.1).minimize(loss, tf.train.get_or_create_global_step())


@pytest.fixture
def pretrained(heard):
    with tf.Graph().as_default(), tf.Session() as session:
        build()
        session.run(tf.global_variables_initializer())
        return tf.train.Saver().save(session, "pretrained/net")


def test_an_estimator_is_initialised_and_then_resumed(heard):
    with rt.protect(heard.policy):
        model = estimator("model").train(numbers_input(), steps=2).train(numbers_input(), steps=1)
        model.evaluate(numbers_input(2))
    assert heard.origins == [
        ("train", "initialised", None, 0),
        ("train", "resumed", "model/model.ckpt-2", 1),
        ("eval", "resumed", "model/model.ckpt-3", 1),
    ]
    assert not heard.warnings


@pytest.mark.skipif(VERSION < (1, 12), reason="there is no evaluation without a checkpoint")
def test_an_evaluation_of_random_weights_is_warned_of(heard):
    with rt.protect(heard.policy):
        estimator("model").evaluate(numbers_input(2))
    assert heard.origins == [("eval", "initialised", None, 0)]
    assert "random weights" in heard.warnings[0]


@pytest.mark.skipif(VERSION < (1, 12), reason="there is no warm start")
@pytest.mark.parametrize("pattern, share", [("body", 0.75), ("no_such_scope", 0)])
def test_a_warm_start_gives_its_share(heard, pretrained, pattern, share):
    def model_fn(features, mode):
        _, loss, train_op = build()
        return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train_op)

    model = tf.estimator.Estimator(
        model_fn, "model", warm_start_from=tf.estimator.WarmStartSettings(pretrained, pattern)
    )
    rt.train(model, numbers_input(), max_steps=2, policy=heard.policy)
    assert heard.origins == [
        ("train", "warm_started", pretrained, share) if share else ("train", "initialised", None, 0)
    ]
    assert ["vars_to_warm_start" in message for message in heard.warnings] == [True] * (not share)


def test_slim_is_warm_started_by_its_init_fn(heard, pretrained):
    with slim_graph():
        body, loss, train_op = build()
        saver = tf.train.Saver([body])
        with tf.control_dependencies([train_op]):
            loss = tf.identity(loss)
        with rt.protect(heard.policy):
            slim_learning().train(loss, "model", number_of_steps=2, init_fn=lambda s: saver.restore(s, pretrained))
    assert heard.origins == [("train", "warm_started", pretrained, 0.75)]


@pytest.mark.parametrize(
    "actions, origin, warning",
    [
        ("initialise train", ("train", "initialised", 0), ""),
        ("restore train", ("train", "resumed", 1), ""),
        ("initialise restore_body train", ("train", "warm_started", 0.75), ""),
        ("restore initialise train", ("train", "initialised", 0), "the initializers ran afterwards"),
        ("restore evaluate", ("eval", "resumed", 1), ""),
        ("initialise restore_body evaluate", ("eval", "warm_started", 0.75), "their initial values: head"),
        ("initialise look_in_vain evaluate", ("eval", "initialised", 0), "random weights"),
    ],
)
def test_a_hand_written_script_is_judged_by_what_it_runs(heard, pretrained, actions, origin, warning):
    with rt.protect(heard.policy), tf.Graph().as_default(), tf.Session() as session:
        body, loss, train_op = build()
        for action in actions.split():
            {
                "initialise": lambda: session.run(tf.global_variables_initializer()),
                "restore": lambda: tf.train.Saver().restore(session, tf.train.latest_checkpoint("pretrained")),
                "restore_body": lambda: tf.train.Saver([body]).restore(session, pretrained),
                "look_in_vain": lambda: tf.train.latest_checkpoint("misspelt"),
                "train": lambda: session.run(train_op),
                "evaluate": lambda: session.run(loss),
            }[action]()
    assert heard.origins == [(*origin[:2], pretrained if origin[2] else None, origin[2])]
    assert [warning in message for message in heard.warnings] == [True] * bool(warning)
