"""Runs a script in a child process, watches it, and relaunches it. Nothing here imports TensorFlow."""
