"""Random training scripts, run under the supervisor with faults and on stock TensorFlow without them (the twin)."""
