"""Fuzzes the record reader: python benchmarks/fuzz/records.py -max_total_time=600

A fuzzer cannot guess checksums, so its bytes are a recipe: payloads to frame, a compression, and damage to do.
"""

import gzip
import sys
import zlib

import atheris

with atheris.instrument_imports(include=["resilient_train"]):
    from memory import DISK

    from resilient_train._errors import RecordTooLargeError
    from resilient_train._tfrecord import Batch, Damage, NotRecords, RecordFile, example, framing, scan, sniff
    from resilient_train._tfrecord.example import example_name

LIMIT = 1 << 16
scan._LARGE_RECORD_BYTES = 100  # So that small inputs also take the way without a buffer.


def some_bytes(recipe, most=64):
    return recipe.ConsumeBytes(recipe.ConsumeIntInRange(0, most))


def damaged(recipe, data, forge):
    """With ``forge``, the damage may also be a valid header or a copy of other bytes, which the reader must believe."""
    for _ in range(recipe.ConsumeIntInRange(0, 4)):
        at, count = recipe.ConsumeIntInRange(0, len(data)), recipe.ConsumeIntInRange(0, 80)
        patches = [bytes(count), b"", some_bytes(recipe), bytes(byte ^ 1 for byte in data[at : at + 1])]
        if forge:
            length = recipe.ConsumeBytes(recipe.ConsumeIntInRange(1, 8)).ljust(8, b"\0")
            patches += [length + framing.FOOTER.pack(framing.checksum(length)), data[count : count + at]]
        patch = recipe.PickValueInList(patches)
        data = data[:at] + patch + data[at + recipe.PickValueInList([len(patch), count, 0, len(data)]) :]
    return data


def read(data, batch_bytes):
    DISK.write("data", data)
    with RecordFile(DISK, "data", LIMIT) as file:
        return list(file.scan(batch_bytes=batch_bytes)), file.compressed


def assert_each_byte_is_kept_or_reported(findings, data):
    at = 0
    for found in findings:
        assert isinstance(found, (Batch, Damage)), "storage that never changes has no flaky read"
        if isinstance(found, Damage):
            assert at == found.start < found.end and found.describe().isprintable()
            at = found.end
            continue
        for offset, record in zip(*found):
            assert at == offset and (data is None or data.startswith(framing.frame(record), at))
            at += len(record) + framing.OVERHEAD
    assert data is None or at == len(data)


def read_as_example(record):
    example_name(record)
    try:
        features = example.parse(record)
    except example.MalformedError:
        return
    for feature in features.values():
        values = [*example.strings(record, feature), *example.floats(record, feature)]
        assert feature.is_list or len(values) + sum(1 for _ in example.integers(record, feature)) == feature.length


def one_input(data):
    recipe = atheris.FuzzedDataProvider(data)
    compress, forge = recipe.PickValueInList([None, None, gzip.compress, zlib.compress]), recipe.ConsumeBool()
    payloads = []
    for index in range(recipe.ConsumeIntInRange(0, 8)):
        payload = some_bytes(recipe, 200) * recipe.PickValueInList([1, 1, 1, 40])
        read_as_example(payload)
        payloads.append(b"%d:" % index + (framing.frame(payload) if forge and recipe.ConsumeBool() else payload))
    whole = b"".join(map(framing.frame, payloads))
    plain = damaged(recipe, whole, forge) if payloads else data
    stored = damaged(recipe, compress(plain), False) if compress else plain
    sniff.identify(stored[: sniff.HEAD_BYTES])
    try:
        findings, is_compressed = read(stored, recipe.PickValueInList([1, 100, 1 << 20]))
    except RecordTooLargeError:
        assert forge or not payloads
        return
    if findings and isinstance(findings[0], NotRecords):
        assert len(findings) == 1 and findings[0].size == len(stored)
        if "archive" in findings[0].what:
            return
    else:
        assert findings, "a file is never passed over in silence"
        assert_each_byte_is_kept_or_reported(findings, None if is_compressed else stored)
    kept = [record for found in findings if isinstance(found, Batch) for record in found.records]
    if forge or not payloads or any(next(framing.find_headers(payload), None) is not None for payload in payloads):
        return
    if kept != payloads and len(findings) == sum(isinstance(found, Batch) for found in findings):
        assert b"".join(map(framing.frame, kept)) == plain, "records are lost, and nothing says so"
    if not (compress or is_compressed):
        intact = [payload for payload in payloads if framing.frame(payload) in stored]
        assert [record for record in kept if record in payloads] == intact


if __name__ == "__main__":
    atheris.Setup(sys.argv[:1] + ["-timeout=20", "-max_len=2048", "-len_control=0"] + sys.argv[1:], one_input)
    atheris.Fuzz()
