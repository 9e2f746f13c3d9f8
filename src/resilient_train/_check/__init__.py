"""Checks data and checkpoints before a run, repairs them, and tells the story of a run afterwards."""
