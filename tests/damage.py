"""Writes record files, and damages them. Nothing here uses the code under test."""

import struct

import google_crc32c


def _masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def header(length):
    packed = struct.pack("<Q", length)
    return packed + _masked_crc(packed)


def framed(payloads):
    return b"".join(header(len(payload)) + payload + _masked_crc(payload) for payload in payloads)


def offsets(payloads):
    """Where each record starts, and last the size of the file."""
    found = [0]
    for payload in payloads:
        found.append(found[-1] + len(payload) + 16)
    return found


def flipped(data, offset, bit=0):
    return data[:offset] + bytes([data[offset] ^ 1 << bit]) + data[offset + 1 :]


def flip_in_file(path, offset):
    """Flips a bit in place, so that a hard link to the file sees it too."""
    with open(str(path), "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def random_bytes(rng, count):
    return rng.getrandbits(8 * count).to_bytes(count, "little") if count else b""
