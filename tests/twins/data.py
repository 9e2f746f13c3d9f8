"""A form's data files, with the bad examples or without them. Needs no TensorFlow."""

import struct

from tests.twins.forms import CLASSES, EXAMPLES


def label_of(example):
    """Neighbours differ, so that a shift shows."""
    return (example * 3 + example // CLASSES) % CLASSES


def write(form, folder, faulty):
    """Each example's first feature is its number over 128, which is how the model counts it."""
    for name in ("train", "test") if "predictions" in form.state else ("train",):
        bad = form.bad_examples(name)
        records, rows, labels, names = [], [], [], []
        for example in range(EXAMPLES):
            kind = bad.get(example)
            if kind and not faulty:
                continue
            x = [example / 128, float("nan") if kind == "nan" else example % 7 / 8, label_of(example) / 16]
            label = (255, -1)[example % 2] if kind == "label" else label_of(example)
            payload = _example(x, label if form.labels == "inside" else None)
            if kind == "unparsable":  # TensorFlow quotes it, and bytes that are no UTF-8 change the type of the error.
                payload = (b"\xff not an Example", b"not an Example")[example % 2]
            records.append(_record(payload, kind == "damaged"))
            rows.append(",".join(map(str, x + [label])))
            labels.append(str(label))
            names.append("picture_{}.jpg".format(example))
        (folder / (name + ".record")).write_bytes(b"".join(records))
        texts = {"train.csv": rows, "labels.txt": labels} if name == "train" else {"names.txt": names}
        for file, lines in texts.items():
            (folder / file).write_text("\n".join(lines) + "\n")


def _example(x, label):
    features = {b"x": _field(2, _field(1, struct.pack("<3f", *x)))}
    if label is not None:
        features[b"label"] = _field(3, _field(1, _varint(label % 2**64)))
    return _field(1, b"".join(_field(1, _field(1, key) + _field(2, value)) for key, value in features.items()))


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _record(payload, damaged):
    length = struct.pack("<Q", len(payload))
    stored = payload[:9] + bytes([payload[9] ^ 0x55]) + payload[10:] if damaged else payload
    return length + _masked_crc(length) + stored + _masked_crc(payload)


def _masked_crc(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
