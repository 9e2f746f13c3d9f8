"""All patching of TensorFlow's names. It is scoped, re-entrant, undone on exit, and never done at import.

An entry point makes a ``scope`` and activates a ``patch``. Its replacements hand each call on: ``datasets`` and
``queues`` to ``_input``; ``estimator``, ``slim`` and ``sessions`` to ``_training``.
"""
