import gzip
import random
import zlib

import pytest

from resilient_train._tfrecord import FlakyRead
from tests.damage import flipped, framed, offsets, random_bytes
from tests.tfrecord.reading import read
from tests.tfrecord.test_damage import UnsteadyDisk

RNG = random.Random(0)
SMALL = [b"example %d " % index * 20 for index in range(2000)]
#: Like photos: larger than deflate's window. The first sort is kept in stored blocks, the second in Huffman blocks.
LARGE = {
    "stored": [random_bytes(RNG, 50000 + index) for index in range(30)],
    "huffman": [random_bytes(RNG, 50000 + index).translate(bytes(range(128)) * 2) for index in range(30)],
}
FORMATS = pytest.mark.parametrize("compress", [gzip.compress, zlib.compress], ids=["gzip", "zlib"])


@FORMATS
def test_compression_is_recognised(tmp_path, compress):
    assert read(tmp_path, compress(framed(SMALL))) == (SMALL, [])


@FORMATS
def test_concatenated_streams_are_read_through(tmp_path, compress):
    assert read(tmp_path, compress(framed(SMALL[:7])) + compress(framed(SMALL[7:]))) == (SMALL, [])


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78])
def test_a_first_length_that_looks_like_a_magic_number_is_a_length(tmp_path, length):
    assert read(tmp_path, framed([bytes(length)])) == ([bytes(length)], [])
    assert read(tmp_path, flipped(framed([bytes(length), b"next"]), 9))[0] == [b"next"]


@FORMATS
def test_a_cut_stream_gives_every_record_that_is_whole(tmp_path, compress):
    data = compress(framed(SMALL))
    data = data[: len(data) // 2]
    available = len(zlib.decompressobj(47).decompress(data))
    records, damage = read(tmp_path, data)
    assert records == [payload for payload, end in zip(SMALL, offsets(SMALL)[1:]) if end <= available]
    assert [found.reason for found in damage] == ["the compressed stream is cut short"]


def test_a_stream_that_is_cut_between_two_records_is_reported_too(tmp_path):
    writer = zlib.compressobj()
    records, damage = read(tmp_path, writer.compress(framed(SMALL)) + writer.flush(zlib.Z_SYNC_FLUSH))
    assert (records, [found.reason for found in damage]) == (SMALL, ["the compressed stream is cut short"])


@FORMATS
def test_damage_from_before_compression_costs_its_record(tmp_path, compress):
    records, damage = read(tmp_path, compress(flipped(framed(SMALL), offsets(SMALL)[900] + 2)))
    assert records == SMALL[:900] + SMALL[901:]
    assert [(found.start, found.compressed) for found in damage] == [(offsets(SMALL)[900], True)]


@FORMATS
def test_a_damaged_magic_number_costs_nothing(tmp_path, compress):
    assert read(tmp_path, flipped(compress(framed(SMALL)), 0))[0] == SMALL


@FORMATS
def test_a_damaged_trailer_is_reported_and_costs_nothing(tmp_path, compress):
    data = compress(framed(SMALL))
    records, damage = read(tmp_path, flipped(data, len(data) - 2))
    assert (records, [found.reason for found in damage]) == (SMALL, ["the checksum of the compressed stream failed"])


@pytest.mark.parametrize("sort", sorted(LARGE))
@pytest.mark.parametrize("fault", ["flip", "zeros", "garbage", "lost bytes"])
@pytest.mark.thorough
def test_large_records_behind_a_break_in_the_stream_are_kept(tmp_path, sort, fault):
    payloads = LARGE[sort]
    data = gzip.compress(framed(payloads))
    at = len(data) * 21 // 60  # In the middle of record 10.
    patch = {"flip": bytes([data[at] ^ 1]), "zeros": bytes(40000), "garbage": random_bytes(random.Random(1), 40000)}
    new = patch.get(fault, b"")
    records, damage = read(tmp_path, data[:at] + new + data[at + (len(new) or 1001) :])
    lost = [index for index, payload in enumerate(payloads) if payload not in records]
    assert records == [payload for index, payload in enumerate(payloads) if index not in lost]
    assert 10 in lost and set(lost) <= {10, 11, 12}
    assert damage


def test_a_fault_in_the_compressed_bytes_that_is_gone_on_the_second_read_costs_nothing(tmp_path):
    payloads = LARGE["huffman"]
    data = gzip.compress(framed(payloads))
    (tmp_path / "glitch").write_bytes(flipped(data, len(data) * 51 // 60))
    found = read(tmp_path, data, fs=UnsteadyDisk(tmp_path / "glitch"))
    assert found == (payloads, [FlakyRead(offsets(payloads)[25])])
