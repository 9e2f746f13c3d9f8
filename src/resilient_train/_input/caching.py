"""``Dataset.cache``. Later passes come out of it, so it numbers its elements as a source does."""

import contextlib
import glob
import os
import time
from typing import Any

from resilient_train._files import LOCAL, is_url, join
from resilient_train._input.context import GraphInputs
from resilient_train._input.dataset_ops import Position
from resilient_train._input.downstream import Downstream
from resilient_train._input.provenance import Origin, Reading, TagForm
from resilient_train._input.rows import Rows
from resilient_train._input.sources import numbered, with_drops_noted
from resilient_train._ledger import content_key
from resilient_train._ledger.events import DIRECTORY
from resilient_train._text import printable
from resilient_train._tf import tf
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.streams import Stream

#: TensorFlow takes a cache's lock at once, but only after the ops above it have been set up.
_MAX_SECS_TO_LOCK = 60


def cached(rewriter: Any, node: Node, below: Downstream) -> Rows:
    """A file holds the user's elements alone, so that stock TensorFlow can read it. Memory holds tags and gaps too."""
    pipeline, in_memory = rewriter.pipeline, node.value("filename") == b""
    pipeline.learn(has_cache_file=pipeline.info.has_cache_file or not in_memory)
    needed = {Position.SPLIT} if pipeline.context.policy.independent_streams else {Position.SPLIT, Position.PARTNER}
    holds = in_memory and any(position in needed for position, _ in below.held)
    above = below if holds else below.without_gaps()
    above = above._replace(is_counted=False, is_cached=True, on_pass=(), extra_calls=0)
    rows: Rows = rewriter.rows(node.upstream[0], above)
    keeps_tags = in_memory and (holds or rows.form is not None)
    source = rows.stream if keeps_tags else rows.plain()
    cache = node.stream([source], source.layout)
    result = rows._replace(stream=cache) if keeps_tags else Rows.untagged(cache).after([rows])
    result = result._replace(may_fail=rows.may_fail or not in_memory, requeue=None, has_datasets=rows.has_datasets)
    if not (below.is_counted and below.is_named):
        return result
    if below.is_nested or (keeps_tags and rows.form and (rows.is_batched or rows.form.has_parts)):
        pipeline.learn(why_unknown="its cache holds batches or parts of examples, or is inside a function")
        return result
    site = pipeline.add_site(lambda _, index: Origin(index=index), below)

    def open_(path: bytes) -> Reading:
        source = pipeline.table.source(site, path)
        if path and source.next_pass is None:
            _claim(pipeline.context, os.fsdecode(path))
        return pipeline.open(source)

    stream = Stream.later(lambda: numbered(cache, open_, node.inputs["filename"], bool(below.held), holds))
    stream = with_drops_noted(pipeline, stream, TagForm()) if holds else stream
    form = TagForm(1 + rows.form.width) if keeps_tags and rows.form else TagForm()
    if keeps_tags and rows.form:
        stream = stream.map_in_place(lambda own, tags, *rest: [tf.concat([[own], tf.reshape(tags, [-1])], 0), *rest])
    elif keeps_tags:
        stream = stream.map(lambda own, _, *rest: [own, *rest])
    return result._replace(stream=stream, has_gaps=bool(below.held), form=form)


def _claim(context: GraphInputs, path: str) -> None:
    """Notes that this run begins to write the cache, and removes what an earlier launch of it has left half written."""
    directory = context.model_dir
    if not directory or is_url(directory) or is_url(path):
        return
    claim = join(directory, DIRECTORY, "cache_" + content_key(os.fsencode(path), context.ledger.role.encode())[:16])
    with contextlib.suppress(OSError, ValueError):
        began = float(LOCAL.read(claim))
        for lock in glob.glob(glob.escape(path) + "_*.lockfile"):
            if began - 2 <= os.path.getmtime(lock) <= began + _MAX_SECS_TO_LOCK:
                for leftover in [*glob.glob(glob.escape(lock[: -len("lockfile")]) + "*.tempstate*"), lock]:
                    os.remove(leftover)
                context.ledger.warn_once(
                    "The cache {} was left half written, so it is begun anew.".format(printable(path))
                )
    with contextlib.suppress(OSError):
        LOCAL.write(claim, b"%f" % time.time())
