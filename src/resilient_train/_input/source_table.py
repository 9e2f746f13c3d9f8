"""The sources of one pipeline, and the way from a tag to its example."""

import os
import threading
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple

import numpy as np

from resilient_train._input.downstream import Downstream, GuardSite
from resilient_train._input.provenance import Origin, Source, TagForm, locate_tag

Locate = Callable[[Source, int], Origin]
#: A source, an index there, and a part or -1.
Place = Tuple[Source, int, int]


class Site(NamedTuple):
    """An op that numbers examples."""

    locate: Locate
    guard: GuardSite
    below: Downstream


class SourceTable:
    def __init__(self) -> None:
        self.sites: List[Site] = []
        self.sources: List[Source] = []
        self._by_name: Dict[Tuple[int, str], Source] = {}
        self._lock = threading.Lock()

    def source(self, site: int, name: bytes) -> Source:
        key = (int(site), os.fsdecode(name))
        with self._lock:
            if key not in self._by_name:
                self._by_name[key] = Source(len(self.sources), *key, self.sites[site].locate)
                self.sources.append(self._by_name[key])
            return self._by_name[key]

    def origins(self, form: Optional[TagForm], tags: Any) -> List[Origin]:
        """Of one example: one origin for each stream that was zipped into it."""
        return [source.origin(index)._replace(part=part) for source, index, part in self.places(form, tags)]

    def places(self, form: Optional[TagForm], tags: Any) -> List[Place]:
        numbers = np.ravel(tags).tolist() if form else []
        part = numbers.pop() if form and form.has_parts else -1
        return [(source, index, part) for source, _, index in (locate_tag(n, self.sources) for n in numbers if n >= 0)]
