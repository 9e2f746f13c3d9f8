"""The engine behind every entry point: one protected call, its sessions and its steps.

A ``run`` owns the ledger and the attempts, and a ``training_run`` adds checkpoints, signals and the input's position.
``monitored_session``, ``slim_loop`` and ``custom_loop`` drive one, and each makes its sessions in ``session_creation``.
"""
