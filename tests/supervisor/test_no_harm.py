"""A relaunch, or a second supervisor, destroys nothing."""

import errno
import os
import signal

import pytest

from resilient_train._supervisor.backup import CheckpointBackup
from resilient_train._supervisor.history import Checkpoint
from tests.supervisor.support import until

pytestmark = pytest.mark.no_tensorflow


@pytest.mark.parametrize("cleared", ["out/model", "out"])
def test_a_script_that_clears_its_directory_is_stopped_and_its_checkpoint_kept(bench, cleared):
    source = """
        import shutil
        shutil.rmtree({!r}, ignore_errors=True)
        try:
            train(5, "out/model", die_at=(3,))
        except Exception as error:
            print(error)
    """.format(cleared)
    result = bench.run(source)
    assert result.code == 1
    (kept,) = [*bench.path.glob("out/.model.kept-3-*"), *bench.temp.iterdir()]
    assert (kept / "ckpt-3").read_text() == "weights 3"
    assert (kept / "checkpoint").read_text() == 'model_checkpoint_path: "ckpt-3"\n'
    assert "starts at step 0, but step 3 had been saved" in result.out and str(kept) in result.out
    assert bench.details("relaunch", "step", "out/model") == [3]
    assert bench.report("out/model").outcome == "stopped"


@pytest.mark.parametrize("fell_back, code", [(True, 0), (False, 1)])
def test_a_lower_step_is_accepted_only_after_a_fallback(bench, fell_back, code):
    source = """
        link.enter("model", "chief-0")
        if first_time():
            link.stepped(None), save(9), die()
        elif first_time("second"):
            save(5)
            link.begin_training("model", 5, None, 9, fell_back={})
            die()
        link.begin_training("model", 5, None, 9)
    """.format(fell_back)
    assert bench.run(source).code == code
    assert len(bench.report().of_kind("relaunch")) == 1 + fell_back


def test_a_launch_may_die_between_setting_a_checkpoint_aside_and_saying_so(bench):
    source = """
        if link.relaunched and first_time():
            os.renames("model/ckpt-3", "model/resilient/set_aside/ckpt-3.1/ckpt-3")
            open("model/ckpt-2", "w").close()
            die()
        train(5, die_at=(3,))
        print(saved_step())
    """
    assert bench.run(source)[:2] == (0, "5\n")
    assert len(bench.report().of_kind("relaunch")) == 2


def test_a_script_that_stamps_its_directory_is_stopped(bench):
    result = bench.run("train(5, 'run-{}'.format(os.getpid()), die_at=(3,))")
    (only,) = bench.path.glob("run-*")
    assert result.code == 1
    assert "where it used {} before".format(only) in result.err


def test_a_script_may_train_in_several_directories(bench):
    assert bench.run("train(2, 'a'); train(4, 'b', die_at=(3,)); train(1, './a/'); train(1, 'c')").code == 0
    assert sorted(str(path.relative_to(bench.path)) for path in bench.path.glob("*/ckpt-*")) == [
        "a/ckpt-3",
        "b/ckpt-4",
        "c/ckpt-1",
    ]
    assert bench.details("relaunch", "step", "b") == [3]


def test_the_checkpoint_is_copied_where_there_are_no_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    model = tmp_path / "model"
    model.mkdir()
    (model / "ckpt").write_text("weights")
    checkpoint, warnings = Checkpoint(str(model / "ckpt"), 3, [str(model / "ckpt")]), []
    keeper = CheckpointBackup(warnings.append)
    keeper.protect(str(model), checkpoint)
    (model / "ckpt").write_text("overwritten")
    keeper.protect(str(model), checkpoint)
    keeper.protect(str(model), Checkpoint(str(model / "gone"), 4, [str(model / "gone")]))
    keeper.close({str(model): checkpoint}, succeeded=False, step_fell=False)
    (kept,) = tmp_path.glob(".model.kept-*")
    assert (kept / "ckpt").read_text() == "weights"
    assert "Could not keep a copy" in warnings[0] and str(kept) in warnings[1]


def test_a_second_supervisor_is_refused_in_the_same_role_only(bench):
    bench.write("note('launch'); link.enter('model', sys.argv[1]); note('in'); wait_for(sys.argv[2])")
    first_command = ["script.py", "chief-0", "never", "--dir=model"]
    first = bench.start(script=first_command)
    until(lambda: "in" in bench.notes)

    def second(*options, role="chief-0", **keywords):
        return bench.finish(bench.start(*options, **{"script": ["script.py", role, "notes"], **keywords}))

    early = second(script=first_command)
    assert early.code == 1 and "another supervisor (process {} on".format(first.pid) in early.err
    assert bench.notes == ["launch", "in"]
    assert second("--model-dir=./model").code == 1  # Only when it trains: it might have been an evaluation.

    (bench.path / "elsewhere").mkdir()  # Another machine has a temporary directory of its own.
    late = second(env=dict(bench.env, TMPDIR=str(bench.path / "elsewhere")))
    assert late.code == 1 and "already runs chief-0 here" in late.err
    assert list(bench.path.glob("model/resilient/*supervisor*")) == []

    os.rename(str(bench.path / "model"), str(bench.path / "cleared"))
    assert "already runs chief-0 here" in second().err
    assert second(role="evaluator-0").code == 0
    first.send_signal(signal.SIGKILL)
    bench.finish(first)
    assert second().code == 0
