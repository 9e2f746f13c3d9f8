"""A directory behind a URL that does not answer for a while. No local file system fails so, hence the patches."""

import logging
import threading

import pytest

import resilient_train as rt
from resilient_train._cli import main
from resilient_train._ledger.log import LOGGER
from resilient_train._tf import gfile, tf
from tests.support import drain, write_records


@pytest.mark.parametrize(
    "error",
    [None, tf.errors.UnavailableError(None, None, "down"), tf.errors.NotFoundError(None, None, "Connection refused")],
)
@pytest.mark.parametrize("listings", [1, 9])
def test_a_listing_that_fails_is_never_an_empty_directory(tmp_path, monkeypatch, error, listings):
    (tmp_path / "checkpoint").touch()
    fs, url, left = gfile.GFileSystem(), "file://" + str(tmp_path), [None] * listings
    assert fs.listdir(url + "/absent") == fs.listdir(url + "/checkpoint") == []
    list_directory, stat = gfile._io.list_directory, gfile._io.stat

    def failing_list(path):
        if not left:
            return list_directory(path)
        left.pop()
        raise tf.errors.NotFoundError(None, None, "Could not find directory " + path)

    def failing_stat(path):
        if error:
            raise error
        return stat(path)

    monkeypatch.setattr(gfile, "_LISTING_WAITS_SECS", (0, 0))
    monkeypatch.setattr(gfile._io, "list_directory", failing_list)
    monkeypatch.setattr(gfile._io, "stat", failing_stat)
    if listings == 1:
        assert fs.listdir(url) == ["checkpoint"] and not left
    else:
        with pytest.raises(ConnectionError):
            fs.listdir(url)


def checking(url):
    assert main(["check", "--framing-only", url]) == 0


def reading(url):
    assert len(drain(rt.guard_input_fn(lambda: tf.data.TFRecordDataset(url)))[0]) == 3


@pytest.mark.parametrize("use", [checking, reading])
def test_a_path_that_does_not_answer_is_named_while_it_is_waited_for(tmp_path, monkeypatch, use):
    url, named, stat = "file://" + write_records(tmp_path / "a.record", range(3)), threading.Event(), gfile._io.stat

    class Listener(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith(url + " has not answered"):
                named.set()

    def silent_stat(path):
        assert named.wait(60)
        return stat(path)

    monkeypatch.setattr(gfile, "ANSWER_SECS", 0.01)
    monkeypatch.setattr(gfile._io, "stat", silent_stat)
    monkeypatch.setattr(LOGGER, "handlers", [Listener()])
    use(url)
    assert named.is_set()
