"""``rt.app.run``."""

import sys

import pytest

SCRIPT = """
    from resilient_train import app
    {}
    flags.DEFINE_integer("size", 1, "")
    note("module")
    def main(argv):
        if link.supervised:
            with open("/proc/{{}}/maps".format(os.getppid())) as maps:
                assert "libtensorflow" not in maps.read()
            first_time() and os.abort()
        print(argv[1:], flags.FLAGS.size, link.supervised and link.job.policy)
        return 3
    app.run()
"""
ABSL = SCRIPT.format("from absl import flags")


def python(bench, *words):
    return bench.finish(bench.spawn([sys.executable, *words]))


@pytest.mark.no_tensorflow
@pytest.mark.parametrize("flags", [[], ["--noresilient", "--resilient_max_attempts", "2"]])
def test_without_the_flag_main_runs_in_this_process(bench, flags):
    bench.write(ABSL)
    assert python(bench, "script.py", "--size=4", "--unknown", *flags)[:2] == (3, "['--unknown'] 4 False\n")
    assert bench.notes == ["module"]


@pytest.mark.no_tensorflow
@pytest.mark.parametrize("target", [["script.py"], ["-m", "script"]], ids=" ".join)
def test_with_the_flag_the_script_is_supervised(bench, target):
    bench.write(ABSL)
    (bench.path / "flags").write_text("--resilient\n")
    flags = ["--flagfile=flags", "--resilient_backoff_secs", "0", "--resilient_relaunch_args=--size=9"]
    assert python(bench, *target, "word", *flags)[:2] == (3, "['word'] 9 Policy(backoff_secs=0.0)\n")
    assert bench.notes == ["module"] * 3


@pytest.mark.no_tensorflow
@pytest.mark.parametrize(
    "flag, complaint",
    [
        ("--resilient_max_attempts=0", "from 1 up"),
        ("--resilient_max_atempts=3", "resilient_max_attempts"),
        ("--size=big", "--size=big"),
    ],
)
def test_a_wrong_flag_is_refused(bench, flag, complaint):
    bench.write(ABSL)
    result = python(bench, "script.py", "--resilient", flag)
    assert result.code == 1 and complaint in result.err and "Traceback" not in result.err


@pytest.mark.no_tensorflow
@pytest.mark.parametrize("flag", ["--noresilient", "--resilient"])
def test_in_place_of_absls_run_a_misspelt_flag_is_refused(bench, flag):
    bench.write(ABSL.replace("app.run()", "app.run(main)"))
    result = python(bench, "script.py", flag, "--sise=4")
    assert result[:2] == (1, "") and "Unknown command line flag 'sise'" in result.err


@pytest.mark.tf14
@pytest.mark.skipif(sys.version_info >= (3, 8), reason="The flags of TensorFlow 2 are absl's, which are tested above.")
def test_it_works_with_tensorflows_flags_and_the_supervisor_sheds_tensorflow(bench):
    imports = """import tensorflow as tf
    flags = getattr(tf.compat, "v1", tf).flags
    if tf.__version__.startswith(("1.4.", "1.12.")):
        flags.DEFINE_string("log_dir", "", "Taken by absl under later releases.")"""
    bench.write(SCRIPT.format(imports).replace("app.run()", "app.run(main)"))
    bench.touch("fault")
    result = python(bench, "script.py", "--size=4", "--unknown", "--resilient")
    assert result[:2] == (3, "['--unknown'] 4 Policy()\n"), result.err
