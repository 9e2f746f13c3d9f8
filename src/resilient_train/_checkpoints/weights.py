"""Tells weights that have turned non-finite from variables that hold NaN or infinity on purpose."""

import math
import re
from typing import Any, Container, List, Optional

import numpy as np

from resilient_train._tf import tf
from resilient_train._tf.checkpoints import Roles, roles_in_graph
from resilient_train._tf.graphs import primary

_STATISTICS = re.compile(r"moving_(mean|var)|running_(mean|var)|ExponentialMovingAverage|renorm_")
_GROUP_BYTES = 32 << 20
_SLICE_LENGTH = 1 << 20


def is_finite(value: Any) -> bool:
    if isinstance(value, (np.float32, np.float64)):  # A loop's loss comes here after each step.
        return math.isfinite(value)
    flat = np.ravel(value)
    if flat.dtype.kind not in "fc" and flat.dtype.name != "bfloat16":
        return True
    parts = (flat[at : at + _SLICE_LENGTH] for at in range(0, flat.size, _SLICE_LENGTH))
    return all(np.isfinite(part if part.dtype.kind in "fc" else part.astype(np.float32)).all() for part in parts)


def must_be_finite(name: str, size: int, roles: Roles) -> bool:
    """True for a trainable variable that starts finite, for its optimizer slots, and for a layer's moving statistics.

    The moving average of one number is that of a loss, which one overflow under loss scaling spoils for good.
    """
    owners = {name[: found.start()] for found in re.finditer(r"/|$", name)} & roles.trainable
    if owners:
        return not owners <= roles.start_non_finite
    return bool(size > 1 and _STATISTICS.search(name))


def is_poisoned(name: str, value: Any, roles: Optional[Roles]) -> bool:
    """For a value that is not finite. Without a graph, one number passes for a tracker, and infinity for a mask.

    An optimizer's slot is neither, and a ``tf.train.Checkpoint`` names it as such.
    """
    if roles is None or name.endswith(".ATTRIBUTES/VARIABLE_VALUE"):
        return ".OPTIMIZER_SLOT/" in name or (
            np.size(value) > 1 and bool(np.isnan(np.asarray(value, np.float64)).any())
        )
    return must_be_finite(name, int(np.size(value)), roles)


class LiveWeights:
    """Checks the weights in a session. It adds nothing to the graph, and holds a bounded part of them at a time."""

    def __init__(self, graph: Any, among: Optional[Container[str]] = None) -> None:
        """``among`` limits the check to the variables with those names."""
        roles = roles_in_graph(graph)
        self._groups: List[List[Any]] = []
        size = _GROUP_BYTES
        for variable in map(primary, graph.get_collection(tf.GraphKeys.GLOBAL_VARIABLES)):
            dtype = variable.dtype.base_dtype
            if not (dtype.is_floating or dtype.is_complex) or (among is not None and variable.op.name not in among):
                continue
            if must_be_finite(variable.op.name, variable.shape.num_elements() or 2, roles):
                size += (variable.shape.num_elements() or 0) * dtype.size
                if size >= _GROUP_BYTES:
                    self._groups.append([])
                    size = (variable.shape.num_elements() or 0) * dtype.size
                self._groups[-1].append(variable)

    def non_finite(self, session: Any) -> List[str]:
        """The names of the weights that are not finite."""
        return [
            variable.op.name
            for group in self._groups
            for variable, value in zip(group, session.run(group))
            if not is_finite(value)
        ]
