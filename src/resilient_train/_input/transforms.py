"""The guarded forms of ``tf.data``'s transformations. Each gets what stock TensorFlow built, and builds on it.

The stock call has checked the arguments and traced the user's function, once, as it always does.
"""

import functools
import threading
from typing import Any, Callable, Iterator, List, Optional

import numpy as np

from resilient_train._errors import NoDataError
from resilient_train._input.context import InputContext
from resilient_train._input.guard import Guard, Segment
from resilient_train._input.map_fn import (
    Apply,
    InputSlice,
    Together,
    UserFunction,
    Work,
    functions_of,
    parallelism,
    shifted,
)
from resilient_train._input.provenance import TAG_LENGTH, DatasetInfo, attach, info_of
from resilient_train._input.reader import FileReader
from resilient_train._input.record_dataset import RecordStream
from resilient_train._tf import datasets, tf
from resilient_train._tf.functions import Layout, own_ops
from resilient_train._tf.streams import INDEX, VARIANT, Stream

#: A function of only these, and of ops that make datasets, has no example to fail on.
_PLUMBING = ("Const", "Identity", "Reshape", "Cast", "NoOp", "Dummy", "Anonymous", "StringJoin")
_MIN_REJECTIONS = 10000
_MIN_REJECTED_PASSES = 20


def records(context: InputContext, stock: Any, num_parallel_reads: Any) -> Any:
    """For a stock ``TFRecordDataset``."""
    reader, names = FileReader(context), datasets.file_names_of(stock)
    stream = RecordStream(reader)

    def read(tagged: bool) -> Stream:
        def one_file(path: Any) -> Any:
            return datasets.flat_dataset(stream.of(path, tagged))

        return datasets.to_stream(datasets.read_files(names, one_file, num_parallel_reads))

    known = info_of(names)
    context.expected_files.update(known.paths())
    info = known._replace(with_origin=lambda: read(True), level=1, raw_records=True, size=reader.size, segment=None)
    return attach(datasets.to_dataset(read(False), datasets.spec_of(stock), names, api_of=stock), info)


def mapped(context: InputContext, source: Any, stock: Any) -> Any:
    """For ``stock = source.map(...)``."""
    spec = datasets.spec_of(stock)
    function = datasets.function_of(stock, datasets.layout_of(spec))
    user = UserFunction(
        function, _layout(source), datasets.map_parallelism(stock), datasets.ends_on_out_of_range(stock)
    )
    segment = _extended(context, source, user)
    return _guarded(context, segment, spec, stock) if segment else stock


def zipped(context: InputContext, parts: List[Any], stock: Any) -> Any:
    """For ``Dataset.zip``. It moves the maps just before the zip behind it, so that a skip drops the whole tuple."""
    if not any(info_of(part).segment for part in parts):
        return stock
    segments = [info_of(part).segment or _start(part) for part in parts]
    if not all(datasets.can_densify(segment.spec) for segment in segments):
        return stock
    works: List[Work] = []
    for index, segment in enumerate(segments):
        works.append(shifted(segment.work, sum(len(earlier.source.layout.types) for earlier in segments[:index])))
    sources, lineages = [segment.source for segment in segments], [segment.info for segment in segments]
    with_origin = lineages[0].with_origin
    info = lineages[0]._replace(
        with_origin=with_origin and (lambda: Stream.zip([with_origin(), *sources[1:]], aligned=False)),
        level=max(each.level for each in lineages),
        can_read_ahead=all(each.can_read_ahead for each in lineages),
        endless=all(each.endless for each in lineages),
        raw_records=False,
    )
    whole = Segment(Stream.zip(sources, aligned=False), tuple(s.spec for s in segments), info, Together(works))
    return _guarded(context, whole, datasets.spec_of(stock), stock)


def filtered(context: InputContext, source: Any, stock: Any) -> Any:
    """For ``stock = source.filter(...)``."""
    user = UserFunction(datasets.function_of(stock, Layout.scalars(tf.bool)), _layout(source), None)
    if not _can_guard(context, source, user):
        return stock
    start = _start(source)
    has_kept = threading.Event()
    work = Together([Apply(user, start.work), start.work])
    guard = Guard(
        context, start._replace(work=work), functools.partial(_stop_if_starved, context, start.info, has_kept)
    )
    on_first_kept = has_kept.set if start.info.endless else None

    def kept(tagged: bool) -> Stream:
        at = TAG_LENGTH * tagged
        stream = guard.stream(tagged).filter(lambda *row: row[at])
        if on_first_kept:
            once = Stream.range(0, 1).take(0).then_call(on_first_kept).then(Stream.range(0, 1).repeat())
            return Stream.zip([stream, once]).map(lambda *row: row[:at] + row[at + 1 : -1])
        return stream.map(lambda *row: row[:at] + row[at + 1 :])

    info = start.info._replace(with_origin=lambda: kept(True), level=start.info.level + 1, segment=None)
    return attach(datasets.to_dataset(kept(False), start.spec, stock), info)


def _stop_if_starved(context: InputContext, info: DatasetInfo, has_kept: threading.Event, rejected: int) -> None:
    """Stops an endless input whose filter keeps nothing."""
    size = info.size() if info.endless and rejected > _MIN_REJECTIONS and not has_kept.is_set() else None
    if size is not None and rejected > _MIN_REJECTED_PASSES * size:
        message = "Dataset.filter has kept none of {:,} examples, in many passes over the data. Check its condition."
        context.stop(NoDataError(message.format(rejected)))


def expanded(context: InputContext, source: Any, function: Any, transform: Callable[[Any, Any], Any]) -> Any:
    """For ``flat_map`` and the interleaves. ``transform(dataset, function)`` is the stock call."""
    if not datasets.can_densify(datasets.spec_of(source)):  # Windows of examples that are guarded further up.
        return transform(source, function)
    inner: List[Any] = []

    def with_tags(*args: Any) -> Any:
        result = datasets.as_stock_would_call(function)(*args)
        if not datasets.is_dataset(result):
            return result
        inner[:] = datasets.spec_of(result), info_of(result)
        return datasets.flat_dataset(inner[1].with_origin()) if inner[1].with_origin else result

    stock = transform(source, datasets.without_autograph(with_tags))
    (spec, within), outer = inner, info_of(source)
    traced = datasets.function_of(stock, VARIANT)
    is_plumbing = all("Dataset" in op or op.startswith(_PLUMBING) for op in own_ops(traced))
    segment = None
    if outer.level or not is_plumbing:
        segment = _extended(context, source, UserFunction(traced, _layout(source), None))
    if within.raw_records:
        context.expected_files.update(outer.paths())
    info = within._replace(
        level=max(within.level, segment.info.level + 1 if segment else outer.level),
        can_read_ahead=within.can_read_ahead and outer.can_read_ahead,
        endless=within.endless or outer.endless,
        size=within.size if within.raw_records else (lambda: None),
        paths=outer.paths if within.level else tuple,
        segment=None,
    )
    if segment:
        inner_layout = _layout(stock)

        def opened(origin: Any, offset: Any, variant: Any) -> Any:
            elements = Stream(lambda: variant, inner_layout)
            tags = [] if within.with_origin else [Stream.single([origin, offset]).repeat()]
            return datasets.flat_dataset(Stream.zip([*tags, elements]))

        made = Guard(context, segment).stream(tagged=True)
        with_origin = datasets.to_stream(
            transform(datasets.flat_dataset(made, source), datasets.without_autograph(opened))
        )
    elif within.with_origin:
        with_origin = datasets.to_stream(stock)
    else:
        return attach(stock, info)
    plain = with_origin.map(lambda *row: row[TAG_LENGTH:])
    return attach(datasets.to_dataset(plain, spec, stock), info._replace(with_origin=lambda: with_origin))


def ignoring_errors(context: InputContext, source: Any, transform: Callable[[Any], Any]) -> Any:
    """For the user's own ``ignore_errors``, which would swallow the error that stops the run, again and again."""
    if not info_of(source).level:
        return transform(source)

    def until_stopped(_: int) -> Iterator[List[Any]]:
        while context.failure is None:
            yield [np.int64(0)]

    zeros = Stream.range(0, 1).flat_map(lambda start: Stream.generate(until_stopped, [start], INDEX))
    zeros = zeros.flat_map(lambda zero: Stream.single([zero]).repeat(64))
    spec = datasets.spec_of(source)
    stock = transform(datasets.to_dataset(datasets.to_stream(source).paced_by(zeros), spec, source))
    return datasets.to_dataset(datasets.to_stream(stock).then_call(context.check), spec, stock)


def with_budget_at_end(context: InputContext, dataset: Any) -> Any:
    """The dataset of a whole input. When it ends, the budget is applied to all that was read."""
    info = info_of(dataset)
    if not info.level:
        return dataset
    context.fast_forward.is_endless = info.endless
    stream = datasets.to_stream(dataset).then_call(context.end_of_input)
    return datasets.as_own(datasets.to_dataset(stream, datasets.spec_of(dataset), dataset))


def _layout(dataset: Any) -> Layout:
    return datasets.layout_of(datasets.spec_of(dataset))


def _start(dataset: Any) -> Segment:
    stream = datasets.to_stream(dataset)
    return Segment(stream, datasets.spec_of(dataset), info_of(dataset), InputSlice(0, len(stream.layout.types)))


def _can_guard(context: InputContext, source: Any, user: UserFunction) -> bool:
    if user.pulls_data:
        why = "takes its data from a queue or an iterator"
    elif not datasets.can_densify(datasets.spec_of(source)):
        why = "takes values that cannot be handed to Python, such as datasets"
    else:
        return True
    context.ledger.warn_once(
        "A function of the input {}, so it is not guarded: an error in it stops the run.".format(why)
    )
    return False


def _extended(context: InputContext, source: Any, user: UserFunction) -> Optional[Segment]:
    """The segment that ends with ``user``. It joins the guard before it, unless that would cost parallel calls."""
    if not _can_guard(context, source, user):
        return None
    previous: Optional[Segment] = info_of(source).segment
    if previous:
        work = Apply(user, previous.work)
        if parallelism(work) or not any(function.parallel for function in functions_of(work)):
            return previous._replace(work=work)
    start = _start(source)
    return start._replace(work=Apply(user, start.work))


def _guarded(context: InputContext, segment: Segment, spec: Any, stock: Any) -> Any:
    guard, before = Guard(context, segment), segment.info
    info = before._replace(
        with_origin=lambda: guard.stream(True),
        level=before.level + 1,
        can_read_ahead=before.can_read_ahead
        and not any(function.has_python for function in functions_of(segment.work)),
        raw_records=False,
        paths=before.paths if before.level else tuple,
        segment=segment,
    )
    return attach(datasets.to_dataset(guard.stream(False), spec, stock), info)
