"""Checks what lists and Pascal VOC files say against the images that they name."""

import collections
from typing import Counter, Dict, Iterator, List, Optional, Tuple

from resilient_train._check import boxes, labels
from resilient_train._check.annotation_files import Entries, Entry, stem_of
from resilient_train._check.boxes import BoxFault
from resilient_train._check.findings import Finding, Result
from resilient_train._check.image_files import ImageCheck, Item
from resilient_train._check.image_roots import ImageRoots
from resilient_train._check.path_lists import IMAGE_ENDING
from resilient_train._check.settings import Settings
from resilient_train._check.targets import Target
from resilient_train._text import counted, listed, printable


class AnnotationCheck:
    """Of one list, or of the Pascal VOC files of one folder."""

    def __init__(self, target: Target, roots: ImageRoots, settings: Settings, result: Result) -> None:
        self._target = target
        self._roots = roots
        self._settings = settings
        self._result = result
        self._box_classes = boxes.BoxClasses(settings)
        self._classes: labels.ClassCounts = collections.Counter()
        #: The boxes of each class that the options give no id.
        self._names: Counter[str] = collections.Counter()
        self._boxes = 0

    def run(self, content: Entries, images: ImageCheck) -> None:
        entries, notes = content.entries, list(content.notes)
        self._roots.adds_endings = not any(
            (entry.line or entry.name) and IMAGE_ENDING.search(entry.images[0]) for entry in entries
        )
        self._roots.settle(list(dict.fromkeys(name for entry in entries for name in _names_of(entry))))
        items = self._items(entries)
        has_boxes = any(entry.boxes for entry in entries)
        subject = images.check(self._target.type, self._target.name, list(items.values()), self._classes, has_boxes)
        for entry in entries:
            item = items.get(_key(entry))
            self._result.add(self._findings(entry, images.size_of(item.image) if item else None))
        if self._roots.chosen is not None:
            notes.insert(0, "paths count from " + printable(self._roots.chosen))
        elif any(key[1].startswith("/") and item.image not in (None, key[1]) for key, item in items.items()):
            notes.insert(0, "paths begin with a slash, and count from a folder all the same")
        facts = dict(subject.facts, boxes=self._boxes, **labels.class_facts(self._classes, self._settings))
        if all(box.label is None for entry in entries for box in entry.boxes) and facts.pop("classes", None):
            notes.append("no box has a class, so the label map was not used")
        if self._names:
            notes.append("class names are checked with --label-map")
            facts["class_names"] = [{"name": name, "boxes": count} for name, count in sorted(self._names.items())]
        counts = [counted(len(entries), "row" if self._target.type == "list" else "annotation"), subject.summary]
        counts += [counted(self._boxes, "box", "boxes")] * bool(self._boxes)
        self._result.subjects.append(subject._replace(summary="; ".join([", ".join(counts), *notes]), facts=facts))

    def _items(self, entries: List[Entry]) -> Dict[Tuple[str, ...], Item]:
        """An image that several rows name, as one for each box, is checked once."""
        first = {_key(entry): entry for entry in reversed(entries) if all(entry.images)}
        wanted = [entry for entry in entries if first.get(_key(entry)) is entry]
        paths = [self._locate(entry) for entry in wanted]
        is_lost = [not any(column) for column in zip(*paths)]
        if any(is_lost):
            self._result.add([self._no_root(wanted, is_lost.index(True))])
        items = {}
        for entry, found in zip(wanted, paths):
            where = entry.path + ", line {}".format(entry.line) * bool(entry.line)
            for name, path, is_said in zip(entry.images, found, is_lost):
                if not (path or is_said):
                    self._result.add([Finding("missing_file", name, self._roots.why_missing(name), name=where)])
            items[_key(entry)] = Item(found[0], found[1] if found[1:] else None, where)
        return items

    def _locate(self, entry: Entry) -> List[Optional[str]]:
        """Converters of Pascal VOC go by the name in the file, which is often stale, or by the file's own."""
        found = [self._roots.locate(name) for name in entry.images]
        own = None if entry.line or entry.name or found[0] else self._roots.locate(stem_of(entry.path))
        if own:
            message = "it is not found, so {} was checked in its place".format(printable(own))
            self._result.add([Finding("missing_file", entry.images[0], message, name=entry.path, is_harmless=True)])
        return [own] if own else found

    def _no_root(self, entries: List[Entry], column: int) -> Finding:
        names = [entry.images[column] for entry in entries]
        message = "no path of {:,} leads to an image, so none was decoded: {}; {}".format(
            len(names), listed(names, 1), self._roots.why_missing(names[0])
        )
        return Finding("image_root", self._target.name, message, is_harmless=self._target.is_incidental)

    def _findings(self, entry: Entry, image_size: Optional[Tuple[int, int]]) -> Iterator[Finding]:
        """A row has one fault at most, and a file one for each object."""
        image = entry.images[0] if entry.boxes or entry.sides else ""
        row = "line {}".format(entry.line) + ", {}".format(image) * bool(image) if entry.line else None
        row = "{}, {}".format(entry.name, entry.images[0]) if entry.name else row
        try:
            if not all(entry.images):
                raise BoxFault("bad_row", "this row names " + ("no label" if entry.images[0] else "no image"))
            size = boxes.declared_size(entry.sides, image_size)
            if entry.label:
                self._count_label(*entry.label)
        except BoxFault as fault:
            yield self._fault(entry, fault, row)
            return
        for number, box in enumerate(entry.boxes, 1):
            name = "{}, {}".format(box.name, image) if box.name else row or "object {}".format(number)
            try:
                warnings = list(boxes.box_warnings(box, size))
                if box.counts_from_zero and (self._settings.num_classes or boxes.whole_number(box.label or "") is None):
                    self._count_label("the box", box.label or "")
                self._count_box(None if box.counts_from_zero else box.label)
            except BoxFault as fault:
                yield self._fault(entry, fault, name)
            else:
                yield from (Finding(kind, entry.path, message, name=name) for kind, message in warnings)

    def _fault(self, entry: Entry, fault: BoxFault, name: Optional[str]) -> Finding:
        kind = "annotation" if fault.kind == "bad_row" and not entry.line else fault.kind
        return Finding(kind, entry.path, fault.message, name=name)

    def _count_box(self, label: Optional[str]) -> None:
        if label is not None:
            number = self._box_classes.id_of(label)
            if number is None:
                self._names[label] += 1
            else:
                self._classes[labels.BOXES, "", number] += 1
        self._boxes += 1

    def _count_label(self, column: str, text: str) -> None:
        number = boxes.whole_number(text)
        if number is None:
            raise BoxFault("bad_row", "{} is <{}>, which is no class".format(printable(column), printable(text, 40)))
        fault = labels.label_fault([number], self._settings)
        if fault:
            raise BoxFault("label_out_of_range", "{} {}".format(printable(column), fault))
        self._classes[labels.LABELS, column, number] += 1


def _key(entry: Entry) -> Tuple[str, ...]:
    return (entry.path, *entry.images)


def _names_of(entry: Entry) -> Tuple[str, ...]:
    return entry.images if entry.line or entry.name else (*entry.images, stem_of(entry.path))
