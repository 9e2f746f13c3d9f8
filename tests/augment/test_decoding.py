import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from resilient_train import augment
from resilient_train._tf import tf
from tests.augment.support import compiled, encoded, failure

pytestmark = pytest.mark.tf14
MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@pytest.fixture(scope="module")
def decoders():
    return {count: compiled(lambda data, n=count: augment.decode_image(data, n), (tf.string, [])) for count in MODES}


def picture(mode, size=(5, 7)):
    pixels = np.random.RandomState(0).randint(0, 256, size + (4,)).astype(np.uint8)
    rgba = Image.fromarray(pixels)
    return (rgba if "A" in mode else rgba.convert("RGB")).convert(mode)


def assert_decodes_to(decoders, data, expected, tolerance=0):
    for channels, mode in MODES.items():
        pixels = np.atleast_3d(np.asarray(expected.convert("RGBA").convert(mode)))
        decoded = decoders[channels](data)
        assert (decoded.shape, decoded.dtype) == (pixels.shape, np.uint8)
        np.testing.assert_allclose(decoded.astype(int), pixels, atol=tolerance, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (5, 34)])
@pytest.mark.parametrize(
    "kind, mode",
    [("PNG", mode) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]]
    + [("BMP", mode) for mode in ["1", "L", "P", "RGB"]]
    + [("GIF", "P"), ("GIF", "L")],
)
def test_lossless_formats_decode_as_in_pillow(decoders, kind, mode, size):
    data = encoded(picture(mode, size), kind)
    assert_decodes_to(decoders, data, Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_decodes_as_in_pillow(decoders, mode, progressive):
    data = encoded(picture(mode), "JPEG", subsampling=0, progressive=progressive)
    assert_decodes_to(decoders, data, Image.open(io.BytesIO(data)), tolerance=4)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_png_with_a_transparent_palette_entry(decoders, bits):
    data = encoded(picture("RGB").quantize(2**bits), "PNG", bits=bits, transparency=1)
    assert_decodes_to(decoders, data, Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("mode, color_type", [("L", 0), ("RGB", 2), ("LA", 4), ("RGBA", 6)])
def test_png_of_16_bits_gives_its_high_bytes(decoders, mode, color_type):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + (row.astype(int) * 256 + 77).astype(">u2").tobytes() for row in np.asarray(picture(mode)))
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 7, 5, 16, color_type), b"IDAT" + zlib.compress(rows), b"IEND"]
    assert_decodes_to(decoders, b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)), picture(mode))


def test_an_animation_gives_its_first_frame_even_if_later_ones_are_partial(decoders):
    first, second = picture("P", (30, 30)), picture("P", (30, 30))
    second.paste(0, (2, 2, 4, 4))
    data = encoded(first, "GIF", save_all=True, append_images=[second], loop=0, duration=40, comment=b"a, b; c")
    assert_decodes_to(decoders, data, first)


def bmp(width, height, bits, rows, compression=0, table=b"", header_bytes=40):
    """The kinds of BMP that Pillow does not write. ``table`` is the palette or the masks."""
    start = 54 + len(table)
    fields = struct.pack("<I4xIIiiHHI20x", start + len(rows), start, header_bytes, width, height, 1, bits, compression)
    return b"BM" + fields + table + rows


RED, BLUE = [255, 0, 0, 255], [0, 0, 255, 255]
MASKS_565 = struct.pack("<3I", 0xF800, 0x7E0, 0x1F)
MASKS_RGBA = struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000)
BMPS = {
    "top-down": (bmp(1, -2, 24, b"\0\0\xff\0\xff\0\0\0"), [[RED], [BLUE]]),
    "4 bits": (bmp(3, 1, 4, b"\x10\x10\0\0", table=b"\xff\0\0\0\0\0\xff\0"), [[RED, BLUE, RED]]),
    "5-5-5": (bmp(2, 1, 16, struct.pack("<2H", 0x7C00, 0x1F)), [[RED, BLUE]]),
    "5-6-5": (bmp(2, 1, 16, struct.pack("<2H", 0xF800, 0x1F), 3, MASKS_565), [[RED, BLUE]]),
    "32 bits, no alpha": (bmp(1, 1, 32, b"\0\0\xff\0"), [[RED]]),
    "32 bits, alpha": (bmp(1, 1, 32, b"\1\2\3\x80", 3, MASKS_RGBA, 56), [[[1, 2, 3, 128]]]),
}


@pytest.mark.parametrize("name", sorted(BMPS))
def test_rarer_kinds_of_bmp(decoders, name):
    assert decoders[4](BMPS[name][0]).tolist() == BMPS[name][1]


UNDECODABLE = {
    "it is empty (0 bytes)": b"",
    "it is a WebP image": encoded(picture("RGB"), "WEBP"),
    "it is a TIFF image": encoded(picture("RGB"), "TIFF"),
    "it is HTML or XML text": b"<!DOCTYPE html>",
    "it is a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "it is of an unknown format (2 bytes, beginning ff d8)": b"\xff\xd8",
    "8 bits a pixel, compression 1": bmp(1, 1, 8, b"\1\0\0\1", compression=1),
    "truncated or damaged BMP, of height 5 and width 7 in 100 bytes": encoded(picture("RGB"), "BMP")[:100],
    "of height 2147483647 and width 2147483647": bmp(2**31 - 1, 2**31 - 1, 32, b""),
    "of height 1 and width 0": bmp(0, 1, 24, b""),
}


@pytest.mark.parametrize("reason", sorted(UNDECODABLE))
def test_other_content_fails_and_says_what_it_is(decoders, reason):
    text = failure(decoders[3], UNDECODABLE[reason])
    assert text.startswith("cannot decode the image: ") and reason in text


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP"])
def test_a_truncated_file_is_an_invalid_argument(decoders, kind):
    data = encoded(picture("RGB", (40, 40)), kind)
    for length in [8, 20, 40, len(data) // 2, len(data) * 9 // 10]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            decoders[3](data[:length])
