"""``resilient-train check`` and ``repair``.

``targets`` works out what each argument is, and ``checker`` hands it to ``record_files``, ``image_files`` or
``model_dirs``. They yield the ``findings``, whose kinds are in ``_diagnosis.kinds``. ``repair`` copies what has none.
"""
