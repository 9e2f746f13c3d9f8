"""``python -m resilient_train``."""

import sys

from resilient_train._cli import main

if __name__ == "__main__":
    sys.exit(main())
