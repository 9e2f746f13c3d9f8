"""The tests that tf-slim and the detection API ship, on stock TensorFlow and under protection."""
