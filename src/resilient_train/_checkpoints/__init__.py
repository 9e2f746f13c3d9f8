"""Verifies checkpoints, chooses the one to resume from, and guards saves."""

from resilient_train._checkpoints.resume import ResumePlan, plan_resume, prepare
from resilient_train._checkpoints.verify import CheckpointStatus, verify

__all__ = ["CheckpointStatus", "ResumePlan", "prepare", "survey", "verify"]
