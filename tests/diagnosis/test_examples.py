"""The verdict on an example, from the errors that real ops raise."""

import errno
import os

import pytest

from resilient_train._diagnosis import Phase, Symptom, Verdict, diagnose
from resilient_train._tf import tf
from tests.support import lookup

pytestmark = pytest.mark.tf14

MISLEADING = [
    "Connection refused",
    "x; Input/output error",
    "Read less bytes than requested",
    "Unsupported object type",
    "You must feed a value for placeholder",
    "CUDA_ERROR_LAUNCH_FAILED",
    "OOM when allocating",
]


def error_of(build):
    with tf.Graph().as_default(), tf.Session() as session, pytest.raises(tf.errors.OpError) as caught:
        session.run(build())
    return caught.value


def verdict(error, phase=Phase.EXAMPLE):
    return diagnose(Symptom.of(error, phase, progressed=True)).verdict


@pytest.mark.parametrize("text", MISLEADING)
def test_nothing_that_the_data_says_changes_a_verdict(text, tmp_path):
    field = error_of(lambda: tf.decode_csv(text, [[0]]))
    missing = error_of(lambda: tf.read_file(str(tmp_path / text)))
    assert text in field.message and text in missing.message
    unreadable = OSError("cannot identify image file {!r}".format(text))
    assert [verdict(error) for error in (field, missing, unreadable, ValueError(text))] == [Verdict.SKIP] * 4
    assert [verdict(error, Phase.STEP) for error in (field, missing)] == [Verdict.STOP] * 2


@pytest.mark.parametrize("text", ["Is a directory", "Overflow", "Invalid PNG", "Connection refused"])
def test_a_bug_that_quotes_the_data_is_still_a_bug(text):
    assert verdict(KeyError(text)) is verdict(TypeError(text)) is Verdict.STOP


@pytest.mark.parametrize(
    "build",
    [
        lambda: tf.placeholder(tf.int32, []) + 1,
        lambda: tf.get_variable("v", [], use_resource=True) + 1,
        lambda: lookup.HashTable(lookup.KeyValueTensorInitializer(["a"], [1]), -1).lookup(tf.constant("a")),
        lambda: tf.cast(tf.constant("1"), tf.int32),
        lambda: tf.read_file("unheardof://bucket/a.jpg"),
    ],
    ids=["feed", "variable", "table", "cast", "scheme"],
)
def test_an_error_of_the_program_is_never_bad_data(build):
    rule = diagnose(Symptom.of(error_of(build), Phase.EXAMPLE))
    assert (rule.name, rule.verdict) == ("program_error", Verdict.STOP)


def test_a_path_that_is_no_file_is_a_bad_example(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "below"):
        assert verdict(error_of(lambda path=path: tf.read_file(str(path)))) is Verdict.SKIP


@pytest.mark.skipif(not os.path.exists("/proc/self/mem"), reason="needs a file whose reads fail")
def test_a_read_that_fails_is_retried():
    assert verdict(error_of(lambda: tf.read_file("/proc/self/mem"))) is Verdict.RETRY
    assert verdict(OSError(errno.ESTALE, "Veraltete Dateizugriffsnummer")) is Verdict.RETRY


def test_a_non_finite_tensor_is_rolled_back():
    for message in ("LossTensor is inf or nan.", ""):
        error = error_of(lambda message=message: tf.check_numerics(tf.log(-1.0), message))
        assert verdict(error, Phase.STEP) is Verdict.ROLL_BACK


@pytest.mark.parametrize("phase, name", [(Phase.SAVE, "save_interrupted"), (Phase.READ, "storage")])
def test_the_end_of_the_retries_of_gcs_is_a_fault_of_the_storage(phase, name):
    message = "All 10 retry attempts failed. The last failure: Unavailable: Error executing an HTTP request"
    rule = diagnose(Symptom.of(tf.errors.AbortedError(None, None, message), phase))
    assert (rule.name, rule.verdict) == (name, Verdict.RETRY)
