"""The story of the runs in a model directory, from their ledgers. Nothing here imports TensorFlow."""

from resilient_train._check.history.story import History, Incident, Reason, read_history

__all__ = ["History", "Incident", "Reason", "read_history"]
