"""Draws pages with text and pictures, and their labels, in dhSegment's layout. Some of the training pages are bad."""

import pathlib
import random

from PIL import Image, ImageDraw

#: Background, text and picture, as the colours of a label.
COLOURS = ((0, 0, 0), (255, 0, 0), (0, 0, 255))


def draw_page(rng):
    width, height = rng.randrange(88, 112), rng.randrange(120, 144)
    paper = rng.randrange(215, 250)
    page = Image.new("RGB", (width, height), (paper, paper - 8, paper - rng.randrange(15, 40)))
    label = Image.new("RGB", page.size, COLOURS[0])
    ink, marker = ImageDraw.Draw(page), ImageDraw.Draw(label)
    top = rng.randrange(6, 14)
    while top < height - 30:
        box = (rng.randrange(6, 24), top, width - rng.randrange(6, 24), min(top + rng.randrange(18, 40), height - 6))
        is_text = rng.random() < 0.6
        marker.rectangle(box, COLOURS[1 if is_text else 2])
        (draw_text if is_text else draw_picture)(rng, ink, *box)
        top = box[3] + rng.randrange(10, 16)
    return page, label


def draw_text(rng, ink, left, top, right, bottom):
    for y in range(top, bottom, 4):
        x = left
        while x < right:
            end = min(x + rng.randrange(3, 12), right)
            ink.rectangle((x, y, end, y + 1), (rng.randrange(20, 90),) * 3)
            x = end + 3


def draw_picture(rng, ink, left, top, right, bottom):
    ink.rectangle((left, top, right, bottom), tuple(rng.randrange(60, 180) for _ in range(3)))
    for _ in range(4):
        x, y = rng.randrange(left, right - 10), rng.randrange(top, bottom - 10)
        ink.ellipse((x, y, x + 10, y + 10), tuple(rng.randrange(30, 200) for _ in range(3)))


def write_pages(directory, count, rng):
    for folder in ("images", "labels"):
        (directory / folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        page, label = draw_page(rng)
        page.save(str(directory / "images" / "page-{:02}.jpg".format(number)), quality=90)
        label.save(str(directory / "labels" / "page-{:02}.png".format(number)))


def spoil(directory):
    images, labels = directory / "images", directory / "labels"
    (images / "page-03.jpg").write_bytes(b"")
    for path in (images / "page-11.jpg", labels / "page-11.png"):
        Image.open(str(path)).crop((0, 0, 88, 2)).save(str(path))
    turned = Image.open(str(labels / "page-19.png")).transpose(Image.ROTATE_90)
    turned.save(str(labels / "page-19.png"))
    (images / "page-27.jpg").write_bytes((images / "page-27.jpg").read_bytes()[:1500])


def main():
    rng, directory = random.Random(0), pathlib.Path("data")
    write_pages(directory / "train", 40, rng)
    write_pages(directory / "val", 8, rng)
    spoil(directory / "train")
    (directory / "classes.txt").write_text("".join("{} {} {}\n".format(*colour) for colour in COLOURS))
    print("Wrote 40 training pages, 4 of them bad, and 8 for validation to {}/.".format(directory))


if __name__ == "__main__":
    main()
