"""Checkpoints. Before a session, ``selector`` has ``resume`` choose one that ``verify`` accepts, set the bad ones aside
and repair the ``state`` file. ``weights`` are checked before each save, and ``save_restore`` retries it.
"""

from resilient_train._checkpoints.resume import ResumePlan, plan_resume, prepare
from resilient_train._checkpoints.verify import CheckpointStatus, verify

__all__ = ["CheckpointStatus", "ResumePlan", "plan_resume", "prepare", "verify"]
