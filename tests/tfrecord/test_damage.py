import io
import random
import tracemalloc

import pytest

import resilient_train as rt
from resilient_train._files import FileSystem
from resilient_train._tfrecord import FlakyRead
from resilient_train._tfrecord.example import example_name
from resilient_train._tfrecord.framing import frame
from tests.damage import flipped, framed, header, offsets, random_bytes
from tests.tfrecord.reading import read, read_path, spans

PAYLOADS = [b"record %03d " % index * (index % 7 + 1) for index in range(40)]
DATA, AT = framed(PAYLOADS), offsets(PAYLOADS)


def test_a_healthy_file_gives_its_records_and_nothing_else(tmp_path):
    payloads = [b"", *PAYLOADS, bytes(3 << 20), b"", *[b"x"] * 5000]
    assert read(tmp_path, framed(payloads)) == (payloads, [])
    assert frame(b"abc") == framed([b"abc"])


@pytest.mark.parametrize("index", [0, 10, 39])
def test_any_flipped_bit_costs_exactly_its_record(tmp_path, index):
    for offset in range(AT[index], AT[index + 1]):
        records, damage = read(tmp_path, flipped(DATA, offset, bit=offset % 8))
        assert records == PAYLOADS[:index] + PAYLOADS[index + 1 :]
        assert spans(damage) == [(AT[index], AT[index + 1])]
        assert damage[0].is_one_record


def test_a_cut_at_any_byte_is_reported(tmp_path):
    for size in range(AT[38] + 1, AT[39]):
        records, damage = read(tmp_path, DATA[:size])
        assert (records, spans(damage)) == (PAYLOADS[:38], [(AT[38], size)])
        assert "the file ends inside" in damage[0].reason


def test_lost_bytes_that_happen_to_match_the_next_records_size_do_not_cost_that_record(tmp_path):
    payloads = [b"a" * 500, b"b" * 84, b"c" * 30]
    data = framed(payloads)
    assert read(tmp_path, data[:50] + data[150:])[0] == payloads[1:]


def _damage_at_random(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 5)):
        at, count = rng.randrange(len(data)), rng.choice([1, 3, 16, 100, 700])
        kind = rng.choice(["flip", "flip", "zero", "garble", "remove", "insert", "cut"])
        if kind == "flip":
            count, new = 1, bytes([data[at] ^ 1 << rng.randrange(8)])
        elif kind == "cut":
            at, count, new = max(at, len(data) * 3 // 4), len(data), b""
        elif kind == "insert":
            count, new = 0, random_bytes(rng, count)
        else:
            count = min(count, len(data) - at)
            new = {"zero": bytes(count), "garble": random_bytes(rng, count), "remove": b""}[kind]
        data[at : at + count] = new
    return bytes(data)


@pytest.mark.parametrize("seed", range(10))
def test_random_damage_leaves_exactly_the_intact_records(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(100):
        fill = rng.choice([lambda count: random_bytes(rng, count), bytes, lambda count: b"\1\0\0\0\0\0" * (count // 6)])
        size = rng.choice([lambda: 48, lambda: rng.randrange(40), lambda: rng.randrange(900)])
        payloads = [b"%d:" % (100 + index) + fill(size()) for index in range(120)]
        data = _damage_at_random(rng, framed(payloads))
        survivors = [payload for payload in payloads if framed([payload]) in data]

        records, damage = read(tmp_path, data)

        assert records == survivors
        assert len(framed(records)) + sum(end - start for start, end in spans(damage)) == len(data)


@pytest.mark.parametrize("where", ["length", "header checksum", "payload", "whole header", "lost bytes"])
def test_records_inside_a_payload_are_not_mistaken_for_true_ones(tmp_path, where):
    payloads = [b"outer %d" % index + framed([b"inner", b"inner too"]) + b"tail" for index in range(4)]
    data, start = framed(payloads), offsets(payloads)[1]
    damaged = {
        "length": flipped(data, start),
        "header checksum": flipped(data, start + 9),
        "payload": flipped(data, start + 13),
        "whole header": data[:start] + bytes(14) + data[start + 14 :],
        "lost bytes": data[: start + 13] + data[start + 15 :],
    }[where]
    assert read(tmp_path, damaged)[0] == [payloads[0], *payloads[2:]]


@pytest.mark.thorough
def test_offsets_past_4_gib(tmp_path):
    hole = (4 << 30) + 12345
    with open(str(tmp_path / "sparse"), "wb") as file:
        file.write(framed([b"first"]))
        file.seek(hole)
        file.write(flipped(DATA, AT[1] + 14))
    records, damage = read_path(tmp_path / "sparse")
    assert records == [b"first", PAYLOADS[0], *PAYLOADS[2:]]
    assert spans(damage) == [(21, hole), (hole + AT[1], hole + AT[2])]


@pytest.mark.parametrize("length", [200 << 20, 1 << 40, (1 << 64) - 1])
def test_a_sound_header_with_an_impossible_length_allocates_nothing(tmp_path, length):
    tracemalloc.start()
    records, damage = read(tmp_path, DATA + header(length) + DATA)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (records, spans(damage)) == (PAYLOADS * 2, [(len(DATA), len(DATA) + 12)])
    assert peak < 4 << 20


def test_a_record_over_the_limit_is_refused(tmp_path):
    with pytest.raises(rt.RecordTooLargeError, match=r"byte 17 holds 1,001 bytes.* 1,000\..*max_record_bytes"):
        read(tmp_path, framed([b"a", bytes(1001)]), limit=1000)


class UnsteadyDisk(FileSystem):
    """Its first handle shows another file's bytes, as a faulty cache would."""

    def __init__(self, first):
        self.first = [str(first)]

    def open(self, path):
        return super().open(self.first.pop() if self.first else path)


@pytest.mark.parametrize("index, within", [(0, 1), (0, 14), (20, 1), (20, 14)])
def test_a_fault_that_is_gone_on_the_second_read_costs_nothing(tmp_path, index, within):
    (tmp_path / "glitch").write_bytes(flipped(DATA, AT[index] + within))
    disk = UnsteadyDisk(tmp_path / "glitch")
    assert read(tmp_path, DATA, fs=disk) == (PAYLOADS, [FlakyRead(AT[index])])
    assert not disk.first


LARGE = [bytes([index]) * 100000 for index in range(30)]


@pytest.mark.parametrize("within", [1, 5000])
def test_large_records_are_judged_like_small_ones(tmp_path, within):
    at = offsets(LARGE)
    records, damage = read(tmp_path, flipped(framed(LARGE), at[15] + within)[:-1])
    assert (records, spans(damage)) == (LARGE[:15] + LARGE[16:29], [(at[15], at[16]), (at[29], at[30] - 1)])


@pytest.mark.parametrize("within", [1, 5000])
def test_a_fault_in_one_read_of_a_large_record_is_reported_though_no_buffer_keeps_it(tmp_path, within):
    fault, left = offsets(LARGE)[15] + within, [True]

    class Glitching(io.FileIO):
        def read(self, count):
            at, data = self.tell(), super().read(count)
            return flipped(data, fault - at) if at <= fault < at + count and left and left.pop() else data

    disk = FileSystem()
    disk.open = Glitching
    assert read(tmp_path, framed(LARGE), fs=disk) == (LARGE, [FlakyRead(offsets(LARGE)[15])])


def test_a_read_that_ends_early_is_an_error_to_retry_and_no_damage(tmp_path):
    (tmp_path / "short").write_bytes(DATA[: AT[20]])
    errors = []

    def retry(action):
        try:
            return action()
        except OSError as error:
            errors.append(str(error))
            return action()

    assert read(tmp_path, DATA, fs=UnsteadyDisk(tmp_path / "short"), retry=retry) == (PAYLOADS, [])
    assert len(errors) == 1 and "the read ended at byte {:,}".format(AT[20]) in errors[0]


def test_an_example_without_a_name_has_none():
    assert example_name(b"\xff\xff not a proto") is None
