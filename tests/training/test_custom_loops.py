"""Hand-written loops under ``protect()``, in each of the ways in which scripts keep their checkpoints."""

import contextlib
import glob
import os
import signal
import threading

import numpy as np
import pytest

import resilient_train as rt
from resilient_train._tf import VERSION, tf
from resilient_train._tf.core import internal

pytestmark = pytest.mark.tf14


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")


class Model:
    """Each step adds 1 to both weights, so a checkpoint's weights say how many steps are behind it."""

    def __init__(self, has_global_step=True):
        self.input = tf.placeholder_with_default(1.0, [])
        self.weights = tf.Variable([0.0, 0.0], name="weights")
        self.best_loss = tf.Variable(np.inf, name="best_loss", trainable=False)
        self.step = tf.train.get_or_create_global_step() if has_global_step else None
        self.loss = -tf.reduce_sum(self.weights * tf.sqrt(self.input))
        self.train_op = tf.train.GradientDescentOptimizer(1.0).minimize(self.loss, self.step)


@contextlib.contextmanager
def with_saver(model, number=lambda model, done: model.step, **options):
    saver = tf.train.Saver(**options)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        state = tf.train.get_checkpoint_state("model")
        if state:
            saver.restore(session, state.model_checkpoint_path)
        yield session, lambda done: saver.save(session, "model/net", number(model, done))


def by_epoch(model):
    return with_saver(model, lambda model, done: done // 4)


def without_meta_graph(model):
    with with_saver(model) as (session, _):
        saver = tf.train.Saver()
        yield session, lambda done: saver.save(session, "model/net", done, write_meta_graph=False)


@contextlib.contextmanager
def with_supervisor(model):
    supervisor = tf.train.Supervisor(logdir="model", save_model_secs=0, summary_op=None, summary_writer=None)
    with supervisor.managed_session() as session:
        yield session, lambda done: supervisor.saver.save(session, supervisor.save_path, supervisor.global_step)


@contextlib.contextmanager
def with_checkpoint(model):
    checkpoint = tf.train.Checkpoint(weights=model.weights, step=model.step)
    with tf.Session() as session:
        checkpoint.restore(tf.train.latest_checkpoint("model")).initialize_or_restore()
        yield session, lambda done: checkpoint.save("model/net")


@contextlib.contextmanager
def with_manager(model):
    checkpoint = tf.train.Checkpoint(weights=model.weights, step=model.step)
    kind = getattr(tf.train, "CheckpointManager", None) or internal("training.checkpoint_management").CheckpointManager
    manager = kind(checkpoint, "model", 3)
    with tf.Session() as session:
        checkpoint.restore(manager.latest_checkpoint).initialize_or_restore()
        yield session, lambda done: manager.save()


@contextlib.contextmanager
def with_monitored_session(model):
    saver = tf.train.Saver()
    with tf.train.SingularMonitoredSession(
        [tf.train.LoggingTensorHook([model.step], 1)], checkpoint_dir="model"
    ) as session:
        yield session, lambda done: saver.save(session.raw_session(), "model/net", done)


has_objects = pytest.mark.skipif(VERSION < (1, 12), reason="there is no tf.train.Checkpoint")
styles = pytest.mark.parametrize(
    "style",
    [with_saver, by_epoch, contextlib.contextmanager(without_meta_graph), with_supervisor, with_monitored_session]
    + [pytest.param(style, marks=has_objects) for style in (with_checkpoint, with_manager)],
)


def train(style, last, before_step=lambda done: None, fetches_loss=True, has_global_step=True):
    """Saves after every fourth step. Returns the steps that were behind the weights at the start."""
    with tf.Graph().as_default():
        model = Model(has_global_step)
        with style(model) as (session, save):
            first = int(session.run(model.weights)[0])
            for done in range(first + 1, last + 1):
                session.run([model.train_op] + [model.loss] * fetches_loss, {model.input: before_step(done) or 1.0})
                if done % 4 == 0:
                    save(done)
    return first


def protected(*args, **kwargs):
    with rt.protect():
        return train(*args, **kwargs)


def steps_in(prefix):
    reader = tf.train.NewCheckpointReader(prefix)
    (name,) = [name for name in reader.get_variable_to_shape_map() if name.startswith("weights")]
    return reader.get_tensor(name)[0]


def newest():
    return tf.train.latest_checkpoint("model")


def tear(prefix):
    os.truncate(glob.glob(prefix + ".data*")[0], 3)


def signal_at(step):
    return lambda done: os.kill(os.getpid(), signal.SIGTERM) if done == step + 1 else None


def nan_at(step):
    return lambda done: -1.0 if done == step else None


@styles
def test_a_healthy_loop_leaves_what_it_leaves_alone(style):
    def files():
        return {path: os.path.getsize(path) for path in glob.glob("**/*.*", recursive=True)}, os.listdir(".")

    train(style, 8), train(style, 12)
    stock = files()
    tf.gfile.DeleteRecursively("model"), os.mkdir("model")
    assert (protected(style, 8), protected(style, 12)) == (0, 8)
    assert files() == stock and steps_in(newest()) == 12


@styles
def test_a_torn_checkpoint_is_passed_over_and_kept(style):
    train(style, 12)
    torn = newest()
    tear(torn)
    assert protected(style, 16) == 8
    assert steps_in(newest()) == 16 and os.listdir(".") == ["model"]
    (event,) = rt.load_report("model").checkpoints_set_aside
    assert os.path.getsize(glob.glob(event.details["moved_to"] + "/*.data*")[0]) == 3


@styles
@pytest.mark.parametrize("content", [None, b"\0" * 40, b""], ids=["missing", "zeroed", "empty"])
def test_a_lost_state_file_is_rebuilt(style, content):
    train(style, 12)
    os.remove("model/checkpoint")
    if content is not None:
        with open("model/checkpoint", "wb") as file:
            file.write(content)
    assert protected(style, 12) == 12
    assert steps_in(newest()) == 12


def test_a_lookup_alone_moves_nothing_and_an_explicit_path_is_not_replaced():
    train(with_saver, 12)
    tear("model/net-12")
    before = os.listdir("model")
    with rt.protect(), tf.Graph().as_default(), tf.Session() as session:
        assert newest() == "model/net-8"
        Model()
        with pytest.raises((tf.errors.OutOfRangeError, tf.errors.DataLossError)):
            tf.train.Saver().restore(session, "model/net-12")
    assert os.listdir("model") == before


def test_a_state_file_of_another_name_gives_the_newest_valid_checkpoint_that_it_lists():
    with tf.Graph().as_default(), tf.Session() as session:
        Model()
        best, others = tf.train.Saver(), tf.train.Saver()
        session.run(tf.global_variables_initializer())
        for step, (saver, name) in enumerate([(best, "best"), (others, None), (best, "best")]):
            saver.save(session, "model/net", step, latest_filename=name)
    with rt.protect():
        assert tf.train.latest_checkpoint("model", "best") == "model/net-2"
        tear("model/net-2")
        assert tf.train.latest_checkpoint("model", "best") == "model/net-0"
        assert tf.train.latest_checkpoint("model", "absent") is None


def test_with_no_valid_checkpoint_left_the_loop_does_not_start_over():
    train(with_saver, 4)
    tear(newest())
    with pytest.raises(rt.CheckpointError, match="net-4"):
        protected(with_saver, 8)


def test_another_models_checkpoint_is_not_taken_for_the_loops_own():
    with tf.Graph().as_default(), tf.Session() as session:
        session.run(tf.Variable(1.0, name="backbone").initializer)
        tf.train.Saver().save(session, "model/pretrained", 500, write_state=False)
    assert protected(with_saver, 4) == 0


def test_a_directory_that_tensorflow_takes_for_a_pattern_is_not_trained_over():
    os.mkdir("net[8]")
    with rt.protect(), tf.Graph().as_default(), tf.Session() as session:
        Model()
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, "net[8]/net", 1)
        with pytest.raises(rt.CheckpointError, match="square brackets"):
            tf.train.latest_checkpoint("net[8]")


@styles
@pytest.mark.parametrize("fetches_loss", [True, False])
def test_weights_that_are_not_finite_are_never_saved(style, fetches_loss):
    with pytest.raises(rt.NonFiniteError, match="last finite checkpoint is model/"):
        protected(style, 40, nan_at(10), fetches_loss)
    assert max(steps_in(path[: -len(".index")]) for path in glob.glob("model/*.index")) == steps_in(newest()) == 8
    assert rt.load_report("model").outcome == "stopped"


def test_a_run_that_turns_non_finite_after_its_last_save_is_no_success():
    with pytest.raises(rt.NonFiniteError, match="in step 10"):
        protected(with_saver, 10, nan_at(10), fetches_loss=False)


def test_a_script_cannot_turn_the_verdict_into_a_success():
    with pytest.raises(rt.NonFiniteError), rt.protect():
        with contextlib.suppress(Exception):
            train(with_saver, 40, nan_at(10))
        raise SystemExit(0)


def test_a_script_may_go_back_to_a_checkpoint_by_itself():
    with rt.protect(), tf.Graph().as_default():
        model = Model()
        with with_saver(model) as (session, save):
            session.run(model.train_op)
            good = save(1)
            assert np.isnan(session.run([model.train_op, model.loss], {model.input: -1.0})[1])
            tf.train.Saver().restore(session, good)
            session.run(model.train_op)
            assert steps_in(save(2)) == 2


@styles
@pytest.mark.parametrize("first", [0, 8], ids=["has saved", "has restored"])
def test_sigterm_saves_the_current_step(style, first):
    train(style, first)
    with pytest.raises(SystemExit) as leaving:
        protected(style, 40, signal_at(10))
    assert leaving.value.code == 143 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    apart = glob.glob("model/resilient/preempted/*-10.index")
    if style in (by_epoch, with_checkpoint, with_manager):  # These do not number their saves by the step.
        assert (train(style, 0), steps_in(apart[0][: -len(".index")])) == (8, 10)
    else:
        assert (train(style, 0), apart) == (10, [])
    report = rt.load_report("model")
    assert [event.details["saved"] for event in report.of_kind("preempted")] == [True]
    assert report.steps_run == 10 - first


def test_sigterm_saves_the_steps_that_other_threads_take():
    def work():
        for _ in range(5):
            session.run(model.train_op)

    events = []
    with pytest.raises(SystemExit), rt.protect(rt.Policy(on_event=events.append)), tf.Graph().as_default():
        model = Model()
        with with_saver(model) as (session, save):
            save(0)
            workers = [threading.Thread(target=work) for _ in range(3)]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
            session.run(model.step)
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            os.kill(os.getpid(), signal.SIGTERM)
    assert newest() != "model/net-0" and [event.kind for event in events].count("weights") == 1


@pytest.mark.parametrize(
    "number, step, name",
    [
        (lambda model, done: model.step, 6, "net-6"),
        (lambda model, done: done - 1, 10, "net-9"),
    ],
    ids=["global step", "own count"],
)
def test_the_save_at_sigterm_is_numbered_as_the_script_would(number, step, name):
    with pytest.raises(SystemExit):
        protected(lambda model: with_saver(model, number), 40, signal_at(step), has_global_step=step == 6)
    assert (newest(), steps_in(newest())) == ("model/" + name, step)


@pytest.mark.parametrize("number", [None, "step"])
@pytest.mark.parametrize("saves_at", [[3], [3, 4, 9], [3, 6, 9]], ids=["once", "uneven", "overdue"])
def test_the_save_at_sigterm_leaves_a_best_model_alone(number, saves_at):
    with pytest.raises(SystemExit), rt.protect(), tf.Graph().as_default(), tf.Session() as session:
        model, saver = Model(), tf.train.Saver(max_to_keep=1)
        session.run(tf.global_variables_initializer())
        for done in range(1, 40):
            session.run(model.train_op)
            if done in saves_at:
                best = saver.save(session, "model/net", number and done)
            signal_at(19)(done)
    assert (newest(), steps_in(best)) == (best, saves_at[-1])
    assert steps_in("model/resilient/preempted/net-20") == 20


def test_a_save_at_step_0_is_enough_to_number_the_one_at_sigterm():
    with pytest.raises(SystemExit), rt.protect(), tf.Graph().as_default():
        model = Model()
        with with_saver(model) as (session, save):
            save(0), session.run(model.train_op), os.kill(os.getpid(), signal.SIGTERM), session.run(model.train_op)
    assert newest() == "model/net-1"


def test_sigterm_never_saves_beside_a_pretrained_model():
    train(with_saver, 4)
    before = os.listdir("model")
    with pytest.raises(SystemExit), rt.protect(), tf.Graph().as_default(), tf.Session() as session:
        model = Model()
        tf.Variable([0.0], name="head")
        session.run(tf.global_variables_initializer())
        tf.train.Saver([model.weights]).restore(session, newest())
        session.run(model.train_op), os.kill(os.getpid(), signal.SIGTERM), session.run(model.train_op)
    assert os.listdir("model") == before


def test_a_handler_of_the_scripts_own_keeps_sigterm():
    seen = []
    signal.signal(signal.SIGTERM, lambda *_: seen.append(True))
    try:
        protected(with_saver, 12, signal_at(5))
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert seen == [True] and steps_in(newest()) == 12


@pytest.mark.parametrize("fault_at", [2, 6, 14])
def test_a_script_may_empty_its_directory_before_each_save(fault_at):
    @contextlib.contextmanager
    def emptying(model):
        with with_saver(model) as (session, save):
            yield session, lambda done: ([os.remove(path) for path in glob.glob("model/*")], save(done))

    def fault(done):
        if done == fault_at:
            with open("bad.record", "wb") as file:
                file.write(b"\1" * 40)
            assert sum(1 for _ in tf.python_io.tf_record_iterator("bad.record")) == 1

    protected(emptying, 20, fault)
    assert steps_in(newest()) == 20 and rt.load_report("resilient_train_run").fault_count


@pytest.mark.parametrize(
    "moves, reads, warnings", [(False, True, 1), (True, True, 0), (False, False, 0)], ids=["stuck", "moved", "unused"]
)
def test_a_loop_that_waits_for_a_global_step_which_nothing_moves_is_warned_of(caplog, moves, reads, warnings):
    with rt.protect(), tf.Graph().as_default(), tf.Session() as session:
        model, step = Model(has_global_step=moves), tf.train.get_or_create_global_step()
        session.run(tf.global_variables_initializer())
        for _ in range(1100):
            session.run(model.train_op), session.run(step if reads else model.loss)
    assert caplog.text.count("no run has moved it") == warnings and os.listdir(".") == ["model"]
