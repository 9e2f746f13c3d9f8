"""Writes randomly damaged record files, and beside them clean ones with only the examples that are left."""

import io
import random
from pathlib import Path
from typing import List, NamedTuple, Optional, Tuple

import numpy as np
from PIL import Image

from resilient_train._tf import tf

SHARDS, PER_SHARD = 4, 150
#: Only the loss rejects it, so it has a place in its batch.
REJECTED = "label past the classes"
_OF_EXAMPLES = ("cut image", "no proto", REJECTED)
_OF_BYTES = ("flipped header", "flipped payload", "zeros", "missing bytes")


class Damage(NamedTuple):
    kind: str
    shard: str
    #: Where its record starts in the damaged file.
    offset: int
    lost: List[int]

    @property
    def event_kind(self) -> str:
        return "bad_example" if self.kind in _OF_EXAMPLES else "damaged_range"


def write_shards(rng: random.Random, damaged: Path, clean: Path) -> List[Damage]:
    """In the clean files, a record whose id is past the last stands for each damaged place, and holds its place."""
    found: List[Damage] = []
    for shard in range(SHARDS):
        name, numbers = "{}.record".format(shard), range(shard * PER_SHARD, (shard + 1) * PER_SHARD)
        # Apart, so that each is an event of its own.
        chosen = rng.sample(_OF_EXAMPLES[:2] + _OF_BYTES, 3) + [REJECTED]
        kinds = dict(zip(rng.sample(numbers[:-3:4], 4), chosen))
        if rng.random() < 0.5:
            kinds[numbers[-1]] = "missing bytes"
        frames = _framed([_payload(number, kinds.get(number)) for number in numbers], clean / name)
        (stand_in,) = _framed([_payload(SHARDS * PER_SHARD, None)], clean / name)
        data, intact = bytearray(), bytearray()
        for number, frame in zip(numbers, frames):
            if found and number in found[-1].lost:
                frame = bytes(20) + frame[20:]  # The zeros reach into this record.
            elif number in kinds:
                frame, count = _spoiled(rng, frame, kinds[number])
                found.append(Damage(kinds[number], name, len(data), list(range(number, number + count))))
                intact += frame if kinds[number] == REJECTED else stand_in
            else:
                intact += frame
            data += frame
        (damaged / name).write_bytes(data)
        (clean / name).write_bytes(intact)
    return found


def _payload(number: int, kind: Optional[str]) -> bytes:
    if kind == "no proto":
        return b"\xff\xff is not example %d" % number
    pixels = np.random.RandomState(number).randint(0, 100, (16, 16, 3)) + 15 * (number % 10)
    image = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(image, "JPEG")
    example = tf.train.Example()
    example.features.feature["id"].int64_list.value.append(number)
    example.features.feature["label"].int64_list.value.append(99 if kind == REJECTED else number % 10)
    example.features.feature["image/encoded"].bytes_list.value.append(
        image.getvalue()[: 300 if kind == "cut image" else None]
    )
    return example.SerializeToString()


def _framed(payloads: List[bytes], scratch: Path) -> List[bytes]:
    """Each payload as TensorFlow's own writer frames it."""
    with tf.python_io.TFRecordWriter(str(scratch)) as writer:
        for payload in payloads:
            writer.write(payload)
    with scratch.open("rb") as file:
        return [file.read(len(payload) + 16) for payload in payloads]


def _spoiled(rng: random.Random, frame: bytes, kind: str) -> Tuple[bytes, int]:
    """The record's new bytes, and the number of records that are lost."""
    if kind in _OF_EXAMPLES:
        return frame, 1
    at = rng.randrange(12) if kind == "flipped header" else rng.randrange(12, len(frame) - 4)
    if kind == "zeros":
        return frame[:at] + bytes(len(frame) - at), 2
    if kind == "missing bytes":
        return frame[:at], 1
    return frame[:at] + bytes([frame[at] ^ 1 << rng.randrange(8)]) + frame[at + 1 :], 1
