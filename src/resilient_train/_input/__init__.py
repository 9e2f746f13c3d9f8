"""The guarded input pipeline.

1. ``transforms`` builds the pipeline when ``_patching.datasets`` intercepts a call.
2. ``record_dataset`` yields the records that ``reader`` admits or salvages; ``provenance`` says where each is from.
3. ``guard`` runs the user's ``map_fn``, and ``validation`` checks before the batch. ``context`` holds the budget.
4. On a failure, ``bad_examples`` runs it again and decides, and ``pairing`` says whether a skip is safe.
"""
