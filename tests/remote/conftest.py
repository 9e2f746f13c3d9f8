"""TensorFlow 1.15 is the runtime that has S3 built in, and that the server is installed for."""

from resilient_train._tf import VERSION

collect_ignore_glob = [] if VERSION == (1, 15) else ["test_*.py"]
