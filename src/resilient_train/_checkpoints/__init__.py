"""Verifies checkpoints, chooses the one to resume from, and guards saves."""

from resilient_train._checkpoints.resume import Survey, prepare, survey
from resilient_train._checkpoints.verify import Finding, verify

__all__ = ["Finding", "Survey", "prepare", "survey", "verify"]
