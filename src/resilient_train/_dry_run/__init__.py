"""``resilient-train run --dry-run``: one pass through a script's own training input, and no training.

1. ``process`` starts a child, watches its ``state``, and hands that and its ledger to ``findings``.
2. ``child`` runs the script under ``protect()``. ``one_pass`` makes its inputs end, and ``no_writes`` holds back
   what would change a file that ``scratch`` knows to have been there before.
3. ``training_calls`` takes the place of the first training call, and has ``drain`` read its input to the end.
"""
