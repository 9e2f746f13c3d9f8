"""Checkpoints. Before a session, ``selector`` has ``resume`` choose one that ``verify`` accepts, set the bad ones aside
and repair the ``state`` file. ``weights`` are checked before each save, and ``save_restore`` retries it.
``past_runs`` reads from the ledger whether a missing state file was lost in a crash, and what killed launches left.
"""

from resilient_train._checkpoints.resume import ResumePlan, carry_out, is_state_deleted, plan_resume, prepare
from resilient_train._checkpoints.verify import CheckpointStatus, verify

__all__ = ["CheckpointStatus", "ResumePlan", "carry_out", "is_state_deleted", "plan_resume", "prepare", "verify"]
