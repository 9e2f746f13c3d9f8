"""``resilient-train run``: a parent process that launches the script again when it dies. It needs no TensorFlow.

``supervisor`` starts a ``child``, watches its ``heartbeat``, reads its ``exit_status`` and asks the diagnosis. Training
in the child reports through ``link``, and ``relaunch`` works out what a later launch has left to do.
"""
