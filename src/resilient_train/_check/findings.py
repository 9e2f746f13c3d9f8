"""What a check finds, grouped as it comes in, so that memory does not grow with the number of faults."""

import collections
from typing import Any, Counter, Dict, Iterable, List, NamedTuple, Optional, Tuple

from resilient_train._diagnosis.kinds import KINDS, Kind


class Finding(NamedTuple):
    #: A key of ``KINDS``.
    kind: str
    path: str
    message: str
    #: Of the record or of the damage. In a compressed file it counts decompressed bytes.
    offset: Optional[int] = None
    #: What the example calls itself, or the line of a list.
    name: Optional[str] = None
    #: Set to make a warning of a kind that is otherwise a fault.
    is_harmless: bool = False

    @property
    def is_fault(self) -> bool:
        return KINDS[self.kind].is_fault and not self.is_harmless


class Group:
    """The findings of one kind. All are counted, and the first are kept."""

    def __init__(self, kind: Kind, is_fault: bool) -> None:
        self.kind = kind
        self.is_fault = is_fault
        self.count = 0
        self.listed: List[Finding] = []


class Subject(NamedTuple):
    """One thing that was checked: a set of record files, a folder, a list, a model directory or a config."""

    type: str
    path: str
    summary: str
    #: JSON values.
    facts: Dict[str, Any]


class Result:
    """Args:
    max_listed: How many findings of each kind are kept.
    """

    def __init__(self, max_listed: int) -> None:
        self.subjects: List[Subject] = []
        #: The paths that were met and hold something else, each with what that is.
        self.not_checked: List[Tuple[str, str]] = []
        #: The number of faults in each record file that has any.
        self.faults_by_file: Counter[str] = collections.Counter()
        self._groups: Dict[Tuple[bool, str], Group] = {}
        self._max_listed = max_listed

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            key = (finding.is_fault, finding.kind)
            if key not in self._groups:
                self._groups[key] = Group(KINDS[finding.kind], finding.is_fault)
            group = self._groups[key]
            group.count += 1
            if len(group.listed) < self._max_listed:
                group.listed.append(finding)
            if finding.is_fault and finding.offset is not None:
                self.faults_by_file[finding.path] += 1

    @property
    def groups(self) -> List[Group]:
        """Faults before warnings, and the larger group first."""
        return sorted(self._groups.values(), key=lambda group: (not group.is_fault, -group.count, group.kind.code))

    @property
    def faults(self) -> int:
        return sum(group.count for group in self._groups.values() if group.is_fault)

    @property
    def warnings(self) -> int:
        return sum(group.count for group in self._groups.values() if not group.is_fault)
