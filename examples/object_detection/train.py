"""The installed Object Detection API's legacy trainer, with its own flags and ``--resilient``."""

from object_detection.legacy import train

import resilient_train as rt

if __name__ == "__main__":
    rt.app.run(train.main)
