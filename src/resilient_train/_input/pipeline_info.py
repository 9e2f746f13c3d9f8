"""What can be said of a whole pipeline."""

import collections
from typing import Any, FrozenSet, Iterator, List, NamedTuple, Optional, Sequence

import numpy as np

from resilient_train._input.dataset_ops import UNKNOWN_OP, Identity, Position, row_of
from resilient_train._input.provenance import TagForm
from resilient_train._ledger import content_key
from resilient_train._tf import function_defs
from resilient_train._tf.core import constant_value
from resilient_train._tf.dataset_graph import Node, is_sloppy, kind_of, seeds_of
from resilient_train._tf.functions import is_python_source
from resilient_train._tf.graphs import file_names_behind

FILE_KINDS = frozenset(["TFRecord", "TextLine", "FixedLengthRecord", "CSV"])
#: The arguments that only decide how fast a pipeline is.
_TUNING = ("num_parallel_calls", "buffer_output_elements", "prefetch_input_elements", "other_arguments")
_ONLY_READ = ("Assert", "LookupTableFind", "ReadFile")


class PipelineInfo(NamedTuple):
    #: A digest of its ops and of their constant arguments, such as the names of files.
    fingerprint: str
    #: The kinds of its ops, also of those inside functions.
    kinds: FrozenSet[str]
    has_functions: bool
    #: Whether each launch gives the same examples in the same order.
    is_deterministic: bool
    #: Whether a function has random ops with seeds, whose draws depend on how many came before.
    has_draws: bool
    #: The op and the seeds of each random op that has a twin.
    shared_seeds: FrozenSet[Any]
    is_endless: bool
    #: Whether each pass is like any other, so that a resume need not go through those that are over.
    may_start_late: bool
    #: Whether no example comes after one of a later pass over its source.
    keeps_passes_apart: bool = False
    #: The others are learnt while it is built. Why a resume cannot leave examples out:
    why_unknown: str = ""
    #: Whether only a replay gives the same batches again.
    needs_replay: bool = False
    #: Of the rows at the consumer.
    form: Optional[TagForm] = None
    feature_names: Sequence[str] = ()
    batch_size: int = 1
    #: Whether its batches are padded with zeros, and whether it ends in queues.
    pads: bool = False
    is_queued: bool = False
    #: Whether a function has put another axis of its batches first.
    is_transposed: bool = False
    has_cache_file: bool = False
    #: The guards that it has.
    guards: int = 0

    @classmethod
    def of(cls, root: Node) -> "PipelineInfo":
        nodes = list(root.walk())
        functions = [each for node in nodes for each in functions_of(node)]
        inner = [node for function in functions for node in function.node_def]
        kinds = frozenset(filter(None, [node.kind for node in nodes] + [kind_of(node.op) for node in inner]))
        seeds = collections.Counter(filter(None, map(seeds_of, inner)))
        is_free = any(is_unseeded(node) or leaves_order_free(node) for node in nodes) or any(
            map(_has_free_order, functions)
        )
        repeats = [node for node in nodes if node.kind in ("Repeat", "ShuffleAndRepeat")]
        has_one_loop = len(repeats) == 1 and is_endless(root) and all(kind_of(node.op) != "Repeat" for node in inner)
        is_mixed = bool(kinds & {"Concatenate", "DirectedInterleave", "Zip"})
        has_order = not is_free and any(row_of(kind).is_random for kind in kinds)
        has_python_source = "Generator" not in kinds and any(map(is_python_source, inner))
        return cls(
            _fingerprint(nodes, kinds),
            kinds,
            bool(functions),
            not is_free,
            bool(seeds),
            frozenset(key for key, count in seeds.items() if count > 1),
            is_endless(root),
            has_one_loop and not (is_mixed or has_order),
            not _mixes_passes(root),
            needs_replay=(bool(seeds) or has_python_source) and not is_free,
        )


def _mixes_passes(root: Node) -> bool:
    """Whether an op changes the order of elements among which one example may be twice."""

    def reorders(kind: str) -> bool:
        return row_of(kind).position in (Position.ORDER, Position.UNKNOWN) or kind.startswith("GroupBy")

    def repeats(node: Node) -> bool:
        inner = {kind_of(each.op) for function in functions_of(node) for each in function.node_def}
        lists = [file_names_behind(t) for name in ("components", "filenames") for t in node.inputs.get(name, ())]
        inner |= {kind for outer in node.captured for kind in PipelineInfo.of(outer).kinds}
        reopens = bool(inner & FILE_KINDS) and any(each.kind == "Range" for each in node.walk())
        is_listed_twice = any(len(set(names)) < len(names) for names in lists)
        return reopens or is_listed_twice or any("Repeat" in kind for kind in inner | {node.kind})

    def reorders_passes(node: Node) -> bool:
        has_inner = any(
            reorders(kind_of(each.op)) for f in functions_of(node) for each in f.node_def if kind_of(each.op)
        )
        has_inner |= any(reorders(each.kind) for outer in node.captured for each in outer.walk() if each.kind)
        above = list(node.walk())[node.kind == "ShuffleAndRepeat" :]
        return (has_inner or reorders(node.kind)) and any(map(repeats, above))

    return any(map(reorders_passes, root.walk()))


def functions_of(node: Node) -> Iterator[Any]:
    """The definitions of an op's functions, and of those that they call."""
    for name, value in node.attrs.items():
        definition = value.HasField("func") and node.definition(name)
        if definition:
            yield from [definition, *function_defs.called_by(definition.node_def)]


def is_repeatable(node: Node) -> bool:
    """Whether each pass gives the same single examples in the same order, and ends."""
    info, nodes = PipelineInfo.of(node), list(node.walk())
    ops = {inner.op for each in nodes for function in functions_of(each) for inner in function.node_def}
    rows = [row_of(kind) for kind in info.kinds]
    is_known = all(each.kind for each in nodes) and not any(
        row.is_random or row is UNKNOWN_OP or (row.may_fail and row.identity in (Identity.STARTS, Identity.SEALS))
        for row in rows
    )
    has_state = any(function_defs.is_stateful(op) and not (kind_of(op) or op.startswith(_ONLY_READ)) for op in ops)
    has_batches = any("Batch" in each.kind for each in nodes)
    return is_known and info.is_deterministic and not (has_state or has_batches or info.is_endless)


def is_alike_when_remade(node: Node) -> bool:
    """Whether a dataset keeps nothing from one of its iterators to the next."""
    info = PipelineInfo.of(node)
    has_seeds = any(row_of(each.kind).is_random and not is_unseeded(each) for each in node.walk() if each.kind)
    return not (has_seeds or info.has_draws or "Cache" in info.kinds)


def is_unseeded(node: Node) -> bool:
    return (
        "seed_generator" in node.inputs and "seed" not in node.inputs or node.value("seed") == node.value("seed2") == 0
    )


def leaves_order_free(node: Node) -> bool:
    """A map does not: its guard keeps the order."""
    return "Interleave" in node.kind and (is_sloppy(node.attrs) or bool(node.value("sloppy")))


def is_endless(node: Node) -> bool:
    count = node.value("count")
    if node.kind in ("Repeat", "ShuffleAndRepeat") and count is not None and count < 0:
        return True
    if node.kind in ("Take", "TakeWhile") and (count is None or count >= 0):
        return False
    return (all if node.kind == "Zip" else any)(map(is_endless, node.upstream))


def has_last_choice(node: Node) -> bool:
    """Whether the selector of a ``choose_from_datasets`` may end it, and so decides which examples are left over."""
    selectors = node.inputs.get("selector_input_dataset", ())
    return any(not (is_endless(each) or "Random" in {inner.kind for inner in each.walk()}) for each in selectors)


def _has_free_order(function: Any) -> bool:
    zeros = {n.name for n in function.node_def if n.op == "Const" and not any(n.attr["value"].tensor.int64_val)}
    for node in function.node_def:
        names = [arg.name for arg in function_defs.op_def(node.op).input_arg] if kind_of(node.op) else []
        seeds = [function_defs.node_name(given) for name, given in zip(names, node.input) if name in ("seed", "seed2")]
        if names and (is_sloppy(node.attr) or (seeds and zeros.issuperset(seeds))):
            return True
    return False


def _fingerprint(nodes: List[Node], kinds: FrozenSet[str]) -> str:
    order_counts = "Cache" in kinds or any(row_of(kind).position not in (None, Position.ORDER) for kind in kinds)
    parts: List[bytes] = []
    for node in nodes:
        if node.kind != "Prefetch" and not row_of(node.kind).is_annotation:
            parts.append(node.kind.encode())
            tensors = [t for name, given in sorted(node.inputs.items()) if name not in _TUNING for t in given]
            for tensor in tensors:
                is_telling = not isinstance(tensor, Node) and (tensor.dtype.name == "string" or tensor.shape.ndims == 0)
                value = constant_value(tensor) if is_telling else None
                items = [] if value is None else [repr(item).encode() for item in np.ravel(value).tolist()]
                parts.append(b"\0".join(items if order_counts else sorted(items)))
    return content_key(*parts)
