"""Verifies checkpoints, chooses the one to resume from, and guards saves."""

from resilient_train._checkpoints.prepare import prepare
from resilient_train._checkpoints.survey import Survey, survey
from resilient_train._checkpoints.verify import Finding, verify

__all__ = ["Finding", "Survey", "prepare", "survey", "verify"]
