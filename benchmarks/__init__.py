"""The cost of protection, beside stock TensorFlow in the same run. ``docs/performance.md`` has the figures."""
