"""``resilient-train check`` and ``repair``.

``targets`` works out what each argument is, and ``checker`` hands it to ``record_files``, ``image_files``,
``annotated_images`` or ``model_dirs``. Each record is checked alone in ``examples``, and against the ``traits`` of the
others in ``schema``. They yield the ``findings``, whose kinds are in ``_diagnosis.kinds``. ``repair`` copies the
records that have no fault, and that no run has ``blamed``.
"""
