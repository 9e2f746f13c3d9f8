"""The engine behind every entry point.

A ``run`` owns the ledger and the outcome. Each run of a session goes through ``step``, beneath all hooks, and a step
that fails through ``search``. ``recovery`` replaces a session, and ``saves`` makes each save. ``monitored_session``,
``slim_loop`` and ``custom_loop`` say in a ``loop`` what is particular to their kind of script.
"""
