"""A directory behind a URL that cannot be listed for a while. No local file system fails so, hence the patches."""

import pytest

from resilient_train._tf import gfile, tf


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
