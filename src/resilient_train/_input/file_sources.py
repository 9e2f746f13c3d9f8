"""Text, CSV and fixed-length files as rows. TensorFlow's own ops read them, one file at a time."""

import collections
import contextlib
import functools
import gzip
import os
import tempfile
import threading
import zlib
from typing import Any, Deque, Dict, List, Optional

import numpy as np

from resilient_train._errors import DataError, RecordTooLargeError
from resilient_train._input import stored_rows
from resilient_train._input.downstream import Downstream
from resilient_train._input.faults import Fault
from resilient_train._input.naming import identify
from resilient_train._input.pipeline import Pipeline
from resilient_train._input.provenance import Origin, Reading, Source, TagForm
from resilient_train._input.sources import numbered
from resilient_train._ledger.budget import Streak
from resilient_train._text import describe_error, printable
from resilient_train._tf import calls, tf
from resilient_train._tf.dataset_graph import Node
from resilient_train._tf.functions import Layout, after, py_call
from resilient_train._tf.streams import HAS_FAST_PATHS, Counter, Stream, blanks, int64
from resilient_train._user_files import file_system

_MAX_OPEN_FILES = 64
_UNREADABLE = (OSError, zlib.error, stored_rows.UnreadBytes)


class FileSource:
    """For one op that reads such files."""

    def __init__(self, pipeline: Pipeline, node: Node, below: Downstream) -> None:
        self._pipeline, self._context, self._node, self._holds = pipeline, pipeline.context, node, bool(below.held)
        self._site = pipeline.add_site(self._locate, below)
        self._names = [name for name in node.inputs if name != "filenames"]
        #: The values of the op's other arguments, by path and then by name.
        self._settings: Dict[str, Dict[str, List[Any]]] = {}
        self._opened: Deque[str] = collections.deque(maxlen=_MAX_OPEN_FILES)
        self._rows: Dict[str, stored_rows.StoredRows] = collections.OrderedDict()
        self._unread: Dict[str, str] = {}
        #: Why each file could not be read to its end, until it is opened again.
        self._stops: Dict[str, BaseException] = {}
        self._streak, self._lock = Streak(), threading.Lock()

    def of(self, path: Any) -> Stream:
        """For the body of a function."""
        values = self._node.as_stream(filenames=[path])
        skips_rows = self._node.kind == "CSV" and HAS_FAST_PATHS
        settings = [tensor for name in self._names for tensor in self._node.inputs[name]]
        values = self._without_bad_rows(values, path) if skips_rows else values
        return numbered(
            values.then_call(self._close, lambda: [path]), self._open, [path, *settings], self._holds, skips_rows
        )

    def explain(self) -> Optional[BaseException]:
        """The error of one of the files that were opened last, if there is one."""
        for path in dict.fromkeys(reversed(list(self._opened))):
            error = self._stops.get(path) or self._error_in(path, self._settings[path])
            if error is not None:
                return error
        return None

    def _open(self, path: bytes, *values: Any) -> Reading:
        source, reading = self._pipeline.open_file(self._site, path)
        rest = (np.array(value, object if isinstance(value, bytes) else None) for value in values)
        self._settings[source.name] = {name: [next(rest) for _ in self._node.inputs[name]] for name in self._names}
        self._opened.append(source.name)
        self._stops.pop(source.name, None)
        return reading

    def _setting(self, path: str, name: str) -> Any:
        return self._settings[path][name][0].item() if name in self._names else None

    def _close(self, path: bytes) -> None:
        name, site = os.fsdecode(path), self._pipeline.table.sites[self._site].guard
        if name in self._stops:
            self._context.errors.stop(self._stops[name], site=site)
        if name not in self._unread:
            sizes = [self._setting(name, part + "_bytes") or 0 for part in ("header", "record", "footer")]
            self._unread[name] = unread_part(name, bool(self._setting(name, "compression_type")), *sizes)
        if self._unread[name]:
            self._context.skips.budget.counted_late.add(0)
            self._context.skips.skip(unread_fault(name, self._unread[name]), site, 0, None, holds_place=False)

    def _locate(self, source: Source, index: int) -> Origin:
        path, size = source.name, self._setting(source.name, "record_bytes")
        with self._lock, contextlib.suppress(*_UNREADABLE):
            if size:
                offset = self._setting(path, "header_bytes") + index * size
                with file_system(path).open(path) as file:
                    file.seek(offset)
                    content = None if self._setting(path, "compression_type") else file.read(size)
                return Origin(path, offset, index=index, content=content)
            rows = self._rows[path] = self._rows.pop(path) if path in self._rows else self._rows_of(path)
            if len(self._rows) > _MAX_OPEN_FILES:
                del self._rows[next(iter(self._rows))]
            try:
                line, content = rows.find(index + bool(self._setting(path, "header"))) or (0, None)
            except RecordTooLargeError as error:
                self._context.errors.stop(error)
            return Origin(path, line=line, index=index, content=content)
        return Origin(path, index=index)

    def _rows_of(self, path: str) -> stored_rows.StoredRows:
        delimiter, has_quotes = self._setting(path, "field_delim"), self._setting(path, "use_quote_delim")
        pattern = stored_rows.csv_row(delimiter, has_quotes) if self._node.kind == "CSV" else stored_rows.LINE
        return stored_rows.StoredRows(path, bool(self._setting(path, "compression_type")), pattern)

    def _without_bad_rows(self, values: Stream, path: Any) -> Stream:
        """The op moves on after a row that it cannot parse."""
        ended, nothing = Counter(), Stream.range(0, 0)._replace(layout=values.layout)

        def substitute(index: Any) -> Stream:
            (goes_on,) = py_call(self._on_bad_row, [path, index, ended.read()], Layout.scalars(tf.bool))
            flags = after([tf.Assert(goes_on, ["ended"])], [tf.constant(False), tf.constant(True)])
            return Stream.single([*blanks(values.layout), *flags])

        def failing_end() -> Stream:
            return nothing.take(after([tf.Assert(ended.add(1) < 0, ["ended"])], [int64(0)])[0])

        return values.then(Stream.later(failing_end)).with_substitutes(
            lambda *row: [*row, tf.constant(True)], substitute
        )

    def _on_bad_row(self, path: bytes, index: int, has_ended: int) -> Any:
        if has_ended:
            return np.False_
        source = self._pipeline.table.source(self._site, path)
        origin, settings = self._locate(source, int(index)), self._settings[source.name]
        error = origin.content is not None and self._error_of_row(origin.content, settings)
        try:
            if not error:
                message = "Row {:,} of {} cannot be read.".format(index + 1, printable(source.name))
                raise self._error_in(source.name, settings) or DataError(message)
            fault = Fault.of_example(identify([origin], [], ""), describe_error(error, 600), "source")
            self._context.skips.budget.counted_late.add(0)
            in_a_row = self._streak.add(source.first_tag(source.next_pass or 0) + int(index))
            self._context.skips.skip(
                fault, self._pipeline.table.sites[self._site].guard, 0, None, error, in_a_row=in_a_row
            )
            self._pipeline.drop(TagForm(), source.first_tag((source.next_pass or 1) - 1) + int(index))
        except Exception as stop:
            self._stops[source.name] = stop
            return np.False_
        return np.True_

    def _error_of_row(self, row: bytes, settings: Dict[str, List[Any]]) -> Optional[BaseException]:
        with tempfile.TemporaryDirectory() as directory:
            path = os.path.join(directory, "row.csv")
            file_system(path).write(path, row + b"\n")
            return self._error_in(path, dict(settings, header=[False], compression_type=[b""]))

    def _error_in(self, path: str, settings: Dict[str, List[Any]]) -> Optional[BaseException]:
        """Runs the op over a whole file, in a graph of its own."""
        with tf.Graph().as_default() as graph:
            given = {
                name: [tf.constant(value, tensor.dtype) for value, tensor in zip(values, self._node.inputs[name])]
                for name, values in settings.items()
            }
            rows = self._node.as_stream(filenames=[tf.constant(os.fsencode(path))], **given)
            initializer, (last, *_) = calls.iterate(rows.skip_all())
        with calls.side_session(graph) as session:
            error = calls.error_of(calls.runner(session, initializer)) or calls.error_of(calls.runner(session, last.op))
        return None if isinstance(error, tf.errors.OutOfRangeError) else error


@functools.lru_cache(None)
def _joins_streams() -> bool:
    with tempfile.TemporaryDirectory() as directory, tf.Graph().as_default() as graph:
        path = os.path.join(directory, "two.gz")
        file_system(path).write(path, gzip.compress(b"line\n") * 2)
        initializer, (lines,) = calls.iterate(Stream.gzip_lines(path).batch(int64(2)))
        with calls.side_session(graph) as session:
            session.run(initializer)
            return len(session.run(lines)) == 2


def unread_part(
    path: str, is_compressed: bool, header_bytes: int = 0, record_bytes: int = 0, footer_bytes: int = 0
) -> str:
    """What a reader that has come to the end of this file has passed over in silence. Empty if nothing."""
    try:
        if is_compressed:
            size = sum(len(each[0]) for each in stored_rows.chunks(path, stored_rows.new_inflater(), 0, _joins_streams))
        else:
            size = file_system(path).stat(path).size if record_bytes else 0
    except stored_rows.UnreadBytes as problem:
        return str(problem)
    except _UNREADABLE:
        return ""
    rest = (size - header_bytes - footer_bytes) % record_bytes if record_bytes else 0
    message = "it ends inside a record: {:,} bytes are left over, where a record has {:,}."
    return message.format(rest, record_bytes) if rest else ""


def unread_fault(path: str, problem: str) -> Fault:
    size = file_system(path).stat(path).size
    details = {"path": path, "start": size, "end": size, "reason": problem, "records_lost": 1, "compressed": False}
    return Fault(
        "damaged_range",
        printable(path),
        problem,
        [os.fsencode(path), problem.encode()],
        details,
        advice="The file's whole records are in use.",
    )
