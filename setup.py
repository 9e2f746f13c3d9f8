"""The settings are in setup.cfg.

A pyproject.toml would make an old pip build in isolation, which fails beside the enum34 that TensorFlow 1.4 brings.
"""

import setuptools

setuptools.setup()
