"""The guarded input pipeline.

1. ``guarded_dataset`` takes a stock dataset. ``transforms`` builds its ops again on ``rows``, as ``dataset_ops`` says.
2. ``record_dataset``, ``file_sources`` and ``sources`` give each example a tag, which ``provenance`` explains.
3. ``mapping``, ``expanding``, ``combining``, ``caching`` and ``batching`` carry the tags. ``guard`` runs each function.
4. On a failure, ``bad_examples`` runs it again and decides. ``context`` records the skip, and holds the budget.
5. ``pipeline`` sees what is delivered, and has the sources leave out what is ``trained`` or ``left_out``.

Queue pipelines go through ``queue_reader`` and ``queue_runner``, and share step 4.
"""
