"""The names of the features in the API's records. This needs no TensorFlow."""

PREFIX, OBJECT_PREFIX = b"image/", b"image/object/"
IMAGE, HEIGHT, WIDTH = b"image/encoded", b"image/height", b"image/width"
LABEL, TEXT, WEIGHT = b"image/object/class/label", b"image/object/class/text", b"image/object/weight"
#: Where Slim's classifiers and DeepLab have their classes.
CLASS_LABEL, CLASS_MASK = b"image/class/label", b"image/segmentation/class/encoded"
#: In the order in which the API holds a box.
BOX = YMIN, XMIN, YMAX, XMAX = tuple(b"image/object/bbox/" + name for name in (b"ymin", b"xmin", b"ymax", b"xmax"))
