from resilient_train._files import LOCAL
from resilient_train._tfrecord import Batch, RecordFile


def read_path(path, fs=LOCAL, limit=1 << 28, **options):
    """The intact payloads, and all other findings."""
    records, others = [], []
    with RecordFile(fs, str(path), limit, **options) as file:
        for finding in file.scan():
            if isinstance(finding, Batch):
                records += finding.records
            else:
                others.append(finding)
    return records, others


def read(tmp_path, data, **options):
    (tmp_path / "data.record").write_bytes(data)
    return read_path(tmp_path / "data.record", **options)


def spans(findings):
    return [(finding.start, finding.end) for finding in findings]
