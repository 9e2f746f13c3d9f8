"""The cost of protection, beside stock TensorFlow in the same run. ``docs/limits.md`` has the figures."""
