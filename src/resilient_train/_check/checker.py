"""Takes each target to its check."""

import collections
from typing import Dict, List, Sequence, Set, Tuple

from resilient_train._check import annotation_files, image_files, labels, path_lists, record_files, targets
from resilient_train._check.annotated_images import AnnotationCheck
from resilient_train._check.coco_files import of_coco_file
from resilient_train._check.examples import RecordValidator
from resilient_train._check.findings import Finding, Result, Subject
from resilient_train._check.image_files import ImageCheck, Item
from resilient_train._check.image_roots import ImageRoots
from resilient_train._check.path_lists import IMAGE_ENDING, NoPathsError
from resilient_train._check.reading import READ_ERRORS, unreadable
from resilient_train._check.settings import Progress, Settings, no_progress
from resilient_train._check.targets import Target
from resilient_train._check.yolo_lists import of_yolo_list
from resilient_train._detection.label_map import read_label_map
from resilient_train._detection.pipeline_config import read_pipeline_config
from resilient_train._detection.preflight import check_paths, wrong_encoding
from resilient_train._errors import CheckpointError, UsageError
from resilient_train._text import counted, printable
from resilient_train._tfrecord import patterns
from resilient_train._user_files import UnreadableFileError, file_system, read_text

_NEEDS_TENSORFLOW = {"images": "a set of images", "pairs": "a set of images", "list": "a list of images"}
_NEEDS_TENSORFLOW.update(model_dir="a model directory", checkpoint="a checkpoint", annotations="a set of annotations")
_NEEDS_TENSORFLOW.update(coco="a set of annotations")


class Checker:
    """Changes nothing. After ``run``, ``result`` holds the findings and ``record_checks`` the verdict on each file."""

    def __init__(self, settings: Settings, progress: Progress = no_progress) -> None:
        self.result = Result(settings.max_listed)
        self.record_checks: List[record_files.RecordCheck] = []
        self._settings = settings
        self._progress = progress
        self._validators: Dict[Settings, RecordValidator] = {}
        self._images = ImageCheck(settings, self._validator(settings), self.result, progress)
        self._done: Set[Tuple[Target, Settings]] = set()

    def run(self, wanted: Sequence[Target]) -> Result:
        if self._settings.framing_only:
            wanted = self._with_framing(wanted)
        if self._settings.label_map and self._settings.label_map.odd_encoding:
            message = wrong_encoding(self._settings.label_map.odd_encoding)
            self.result.add([Finding("label_map_encoding", self._settings.label_map.path, message)])
        for target in wanted:
            try:
                getattr(self, "_check_" + target.type)(target)
            except UnreadableFileError as error:
                if target.is_incidental or isinstance(error, NoPathsError):
                    self._check_skipped(
                        target._replace(note=error.problem.partition(", such")[0] if len(wanted) > 1 else error.problem)
                    )
                    continue
                line = "line {}".format(error.line) if error.line else None
                self.result.add(
                    [
                        Finding(
                            "annotation" if target.type == "coco" else target.type, error.path, error.problem, name=line
                        )
                    ]
                )
            except CheckpointError as error:
                self.result.add([Finding("unreadable", target.name, str(error))])
            except READ_ERRORS as error:
                self.result.add([unreadable(target.name, error)])
        self.result.add(record_files.contrasts(self.record_checks))
        return self.result

    def _validator(self, settings: Settings) -> RecordValidator:
        return self._validators.setdefault(settings, RecordValidator(settings))

    def _check_records(self, target: Target) -> None:
        missing = patterns.missing_shards(file_system(target.paths[0]), target.paths)
        self.result.add(Finding("missing_shard", path, "the other shards' names call for it") for path in missing)
        self._read_records(target, self._settings)

    def _read_records(self, target: Target, settings: Settings) -> None:
        if (target, settings) not in self._done:  # A config often gives training and evaluation the same file.
            self._done.add((target, settings))
            check = record_files.RecordCheck(
                target.name, target.paths, settings, self._validator(settings), self.result
            )
            check.run(self._progress)
            self.record_checks.append(check)

    def _check_images(self, target: Target) -> None:
        self._decode(target, [Item(path) for path in target.paths])

    def _check_pairs(self, target: Target) -> None:
        images, masks = target.paths
        pictures, others = (
            list(filter(IMAGE_ENDING.search, targets.files_under(images))),
            list(targets.files_under(masks)),
        )
        if not pictures:
            self.result.add([Finding("unpaired", images, "this folder holds no image")])
        self._decode(target, image_files.pair_up((images, masks), pictures, others, self.result))
        for each in targets.of_other_files(masks, [path for path in others if not IMAGE_ENDING.search(path)], images):
            getattr(self, "_check_" + each.type)(each)

    def _check_list(self, target: Target) -> None:
        roots = ImageRoots(target.name, self._settings.image_roots)
        text = read_text(target.name).content
        yolo = None if "\0" in text else of_yolo_list(target.name, text)
        if yolo:
            AnnotationCheck(target, roots, self._settings, self.result).run(yolo, self._images)
            return
        table = path_lists.read_list(target.name, text, roots.exists)
        if target.is_incidental and not annotation_files.has_boxes(table):
            self._check_skipped(target._replace(note="to check the images that it lists, name it"))
            return
        entries = annotation_files.of_list(target.name, table, self._settings)
        AnnotationCheck(target, roots, self._settings, self.result).run(entries, self._images)

    def _check_coco(self, target: Target) -> None:
        entries = of_coco_file(target.name, self.result)
        if entries is None:
            self._check_skipped(target._replace(note="it is no annotation file of COCO"))
        else:
            roots = ImageRoots(target.name, self._settings.image_roots)
            AnnotationCheck(target, roots, self._settings, self.result).run(entries, self._images)

    def _check_annotations(self, target: Target) -> None:
        reader = annotation_files.VocReader()
        for path in target.paths:
            try:
                reader.read(path)
            except UnreadableFileError as error:
                self.result.add([Finding("annotation", path, error.problem)])
            except READ_ERRORS as error:
                self.result.add([unreadable(path, error)])
        roots = ImageRoots(target.paths[0], self._settings.image_roots or target.image_roots)
        AnnotationCheck(target, roots, self._settings, self.result).run(reader.entries(), self._images)

    def _check_skipped(self, target: Target) -> None:
        self.result.not_checked.append((target.name, target.note))

    def _decode(self, target: Target, items: List[Item]) -> None:
        classes: labels.ClassCounts = collections.Counter()
        subject = self._images.check(target.type, target.name, items, classes)
        subject.facts.update(labels.class_facts(classes, self._settings._replace(label_map=None)))
        self.result.subjects.append(subject)

    def _check_model_dir(self, target: Target) -> None:
        from resilient_train._check import model_dirs

        model_dirs.check_model_dir(target.name, self.result)

    def _check_checkpoint(self, target: Target, kind: str = "") -> None:
        from resilient_train._check import model_dirs

        model_dirs.check_checkpoint(target.name, self.result, kind)

    def _check_label_map(self, target: Target) -> None:
        label_map = read_label_map(target.name)
        if label_map.odd_encoding:
            self.result.add([Finding("label_map_encoding", target.name, wrong_encoding(label_map.odd_encoding))])
        for line, message in label_map.doubts:
            self.result.add([Finding("label_map_name", target.name, message, name="line {}".format(line))])
        count = len(set(label_map.names_by_id()) - {0})
        self.result.subjects.append(Subject("label_map", target.name, counted(count, "class", "classes"), {}))

    def _check_config(self, target: Target) -> None:
        config = read_pipeline_config(target.name)
        preflight = check_paths(config)
        summary = "{}, num_classes {}".format(
            counted(len(config.readers), "input reader"), config.num_classes or "unset"
        )
        self.result.subjects.append(Subject("config", target.name, summary, {"num_classes": config.num_classes}))
        for problem in dict.fromkeys(problem._replace(role="") for problem in preflight.problems):
            is_harmless = not problem.is_fatal and problem.kind in ("config", "num_classes")
            self.result.add([Finding(problem.kind, problem.path, problem.message, is_harmless=is_harmless)])
        if preflight.fine_tune_checkpoint and not self._settings.framing_only:
            self._check_checkpoint(Target("checkpoint", preflight.fine_tune_checkpoint), "fine_tune_checkpoint")
        for reader, found in zip(config.readers, preflight.inputs):
            is_blind = bool(reader.label_map_path) and not found.label_map  # The label map's fault is reported.
            classes = None if is_blind else config.num_classes
            settings = self._settings._replace(label_map=found.label_map, num_classes=classes, is_detection=True)
            for records in targets.record_sets(found.files):
                self._read_records(records, settings)

    def _with_framing(self, wanted: Sequence[Target]) -> List[Target]:
        others = [target for target in wanted if target.type in _NEEDS_TENSORFLOW]
        if others and all(target in others or target.type == "skipped" for target in wanted):
            message = "--framing-only is for record files, and {} is {}. Leave the option out."
            raise UsageError(message.format(printable(others[0].name), _NEEDS_TENSORFLOW[others[0].type]))
        note = "not checked, since --framing-only is for record files"
        self.result.subjects += [Subject("skipped", target.name, note, {}) for target in others]
        return [target for target in wanted if target not in others]
