"""Draws augment.png from what the ops return. Needs Pillow 10.1 or later. Run: python docs/draw_augment.py"""

import os

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from resilient_train import augment
from resilient_train._tf import tf

HEIGHT, WIDTH = 60, 90
ZOOM, GAP = 2, 8
CELL_WIDTH, CELL_HEIGHT, COLUMNS = 500, 250, 3
MASK_COLORS = np.array([[45, 45, 60], [240, 150, 60], [90, 190, 240]], np.uint8)
BOX_COLORS = ["#e6003c", "#00a050"]

#: The caption of each panel, the op and its arguments.
PANELS = [
    ("input", augment.pad_to_size, {"size": 1}),
    ("mirror_pad([[10, 35], [25, 5], [0, 0]])", augment.mirror_pad, {"paddings": [[10, 35], [25, 5], [0, 0]]}),
    ("random_padding(16)", augment.random_padding, {"max_padding": 16, "seed": 1}),
    ("pad_to_size((90, 110), center=True)", augment.pad_to_size, {"size": (90, 110), "center": True}),
    ("random_crop((80, 56))", augment.random_crop, {"size": (80, 56), "seed": 2}),
    ("random_flip(left_right=1, up_down=1)", augment.random_flip, {"left_right": 1, "up_down": 1}),
    ("random_scale(0.5, 0.8)", augment.random_scale, {"min_scale": 0.5, "max_scale": 0.8, "seed": 1}),
    ("resize_to_fit(116)", augment.resize_to_fit, {"size": 116}),
    ("extract_patches((70, 36))", augment.extract_patches, {"size": (70, 36)}),
]


def scene():
    """A sun and a tree, with their mask and boxes."""
    image, mask = Image.new("RGB", (WIDTH, HEIGHT), "#bfe3ff"), Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(image).rectangle([0, 46, WIDTH, HEIGHT], fill="#d9c9a0")
    for canvas, (sun, tree) in ((image, ("#ffc400", "#2f6b4f")), (mask, (1, 2))):
        ImageDraw.Draw(canvas).ellipse([10, 6, 29, 25], fill=sun)
        ImageDraw.Draw(canvas).polygon([(50, 51), (79, 51), (68, 16)], fill=tree)
    boxes = np.array([[6, 10, 26, 30], [16, 50, 52, 80]]) / [HEIGHT, WIDTH, HEIGHT, WIDTH]
    return np.asarray(image), np.asarray(mask), boxes


def tile(pixels, boxes):
    height, width = np.multiply(pixels.shape[:2], ZOOM).tolist()
    picture = Image.fromarray(pixels).resize((width, height), Image.NEAREST)
    for index, (ymin, xmin, ymax, xmax) in enumerate((boxes * [height, width, height, width]).round().tolist()):
        if ymax > ymin and xmax > xmin:
            ImageDraw.Draw(picture).rectangle([xmin, ymin, xmax - 1, ymax - 1], outline=BOX_COLORS[index], width=2)
    return picture


def main():
    image, mask, boxes = scene()
    with tf.Graph().as_default(), tf.Session() as session:
        results = session.run([op(image, mask=mask, boxes=boxes, **arguments) for _, op, arguments in PANELS])
    sheet = Image.new("RGB", (CELL_WIDTH * COLUMNS + GAP, CELL_HEIGHT * len(PANELS) // COLUMNS), "white")
    for index, result in enumerate(results):
        images, masks, boxes = result if result[0].ndim == 4 else (part[None] for part in result)
        x, y = index % COLUMNS * CELL_WIDTH + GAP, index // COLUMNS * CELL_HEIGHT + GAP
        ImageDraw.Draw(sheet).text((x, y), PANELS[index][0], fill="black", font=ImageFont.load_default(18))
        for layers in (images, MASK_COLORS[masks]):
            for patch, pixels in enumerate(layers):
                picture = tile(pixels, boxes[patch])
                sheet.paste(picture, (x, y + 28))
                x += picture.width + GAP // 2
    sheet.save(os.path.join(os.path.dirname(os.path.abspath(__file__)), "augment.png"), optimize=True)


if __name__ == "__main__":
    main()
