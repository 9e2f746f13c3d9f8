"""Protects the API's two trainers, by patching functions that all its layouts look up at call time."""

import contextlib
import functools
import inspect
import os
from typing import Any, Callable, Dict, Iterator, List, Mapping, Optional

from resilient_train._detection import configs, fine_tuning
from resilient_train._detection.fine_tuning import Restored
from resilient_train._detection.pipeline_config import PipelineConfig
from resilient_train._detection.records import checked_records
from resilient_train._errors import ModelMismatchError, ResilientTrainError
from resilient_train._input.context import supported
from resilient_train._ledger import Ledger
from resilient_train._patching.datasets import DATASETS
from resilient_train._patching.patch import Original, Patch, Replacement
from resilient_train._patching.scope import ProtectionScope
from resilient_train._roles import Role
from resilient_train._training.call import TrainingCall
from resilient_train._user_files import file_system

_UNCHECKED = (
    "The annotations are not checked, since this trainer does not read single tf.Examples through "
    "dataset_builder.build. Check them with `resilient-train check`."
)


class DetectionJob:
    """A config that a trainer has read, and what has been learnt of its run."""

    def __init__(self, path: str, protos: configs.Configs) -> None:
        self.path = path
        self.protos = protos
        self.is_legacy = False
        self.fine_tunes = True
        self.evaluates = False
        #: Of the Estimator that was made from the config.
        self.model_dir: Optional[str] = None
        self.is_in_cluster = False
        #: From the checks that ran before there was a ledger.
        self.checked = configs.Outcome()
        #: Those that the API has made from the config.
        self.input_fns: List[Any] = []
        self.trains_on_config = False
        self.restored: Optional[Restored] = None
        self.has_checked_records = False

    @property
    def config(self) -> PipelineConfig:
        """The tasks of a cluster need not see the evaluator's files."""
        return configs.summarised(self.protos, self.path, self.evaluates and not self.is_in_cluster, self.fine_tunes)

    def follow(self, call: TrainingCall) -> None:
        run, checkpoint = call.run, self.config.fine_tune_checkpoint
        for warning in self.checked.warnings:
            run.ledger.warn_once(warning)
        if checkpoint and run.selector:
            run.selector.external.append(checkpoint)

        def on_first_session() -> None:
            if run.context.has_guards and not self.has_checked_records:
                run.ledger.warn_once(_UNCHECKED)
            if checkpoint and run.selector and not run.selector.resume:
                fine_tuning.report(run.ledger, checkpoint, self.restored)

        call.on_first_session.append(on_first_session)


class Detection:
    """The API inside one ``protect()`` block. ``stack`` undoes all that this does."""

    def __init__(self, stack: contextlib.ExitStack, protection: ProtectionScope) -> None:
        self.policy = protection.policy
        #: The job that is in training, or else the one that was read last.
        self.job: Optional[DetectionJob] = None
        self.jobs: List[DetectionJob] = []
        self._stack = stack
        self._modules: List[Any] = []
        protection.on_training.append(self._on_training)

    def add(self, part: str, module: Any) -> None:
        """``part`` is what ``layouts.part_of`` calls the module."""
        if module not in self._modules:
            self._modules.append(module)
            self._stack.enter_context(_patch_for(part, module).active(self, all_threads=True))

    def begin(self, path: str, protos: configs.Configs) -> DetectionJob:
        job = self.job = DetectionJob(path, protos)
        self.jobs.append(job)
        return job

    def _on_training(self, call: TrainingCall) -> None:
        """An Estimator has yet to build its graph. Slim is given one, so its job has been checked already."""
        job = self.job
        if not (job and job.is_legacy):
            job = next((job for job in reversed(self.jobs) if job.model_dir == call.model_dir), None)
            if job is None:
                return
            self.job = job
            job.checked = configs.check(job.config, call.model_dir, call.run.selector is not None)
            if job.checked.input_error and job.trains_on_config:
                raise job.checked.input_error
        job.follow(call)


def _arguments(original: Original, *args: Any, **kwargs: Any) -> inspect.BoundArguments:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound


def _read_file(scope: Detection, original: Original, pipeline_config_path: Any, *args: Any, **kwargs: Any) -> Any:
    path = os.fsdecode(pipeline_config_path)
    with configs.explaining(path):
        return scope.begin(path, original(pipeline_config_path, *args, **kwargs)).protos


def _read_files(scope: Detection, original: Original, *args: Any, **kwargs: Any) -> Any:
    path = _arguments(original, *args, **kwargs).arguments["model_config_path"]
    return scope.begin(os.fsdecode(path), original(*args, **kwargs)).protos


def _train(scope: Detection, original: Original, *args: Any, **kwargs: Any) -> Any:
    """The legacy trainer, which builds the graph and calls Slim."""
    given = _arguments(original, *args, **kwargs).arguments
    job = next((job for job in scope.jobs if job.protos.get("train_config") is given["train_config"]), None)
    if job is None:  # The script has made its config in some other way.
        job = scope.begin("the config", _protos_behind(given))
    scope.job, job.is_legacy = job, True
    directory = os.fsdecode(given["train_dir"])
    try:
        with _recording_refusal(scope, directory, given["is_chief"]):
            job.checked = configs.check(job.config, directory, given["is_chief"])
        with _recording_refusal(scope, directory, given["is_chief"], lambda error: error is job.checked.input_error):
            return original(*args, **kwargs)
    finally:
        job.is_legacy = False


def _protos_behind(given: Dict[str, Any]) -> configs.Configs:
    """``legacy/train.py`` and its copies bind the other parts of the config into the functions that they pass."""
    bound = [
        value
        for function in (given["create_tensor_dict_fn"], given["create_model_fn"])
        if isinstance(function, functools.partial)
        for value in (*function.args, *function.keywords.values())
    ]
    by_type = {type(value).__name__: value for value in bound}
    return {
        "model": by_type.get("DetectionModel"),
        "train_config": given["train_config"],
        "train_input_config": by_type.get("InputReader"),
    }


@contextlib.contextmanager
def _recording_refusal(
    scope: Detection, directory: str, is_chief: bool, is_refusal: Callable[[Exception], bool] = bool
) -> Iterator[None]:
    try:
        yield
    except ResilientTrainError as error:
        if is_refusal(error):
            role = str(Role.in_cluster(is_chief, is_chief))
            Ledger(scope.policy, directory or None, file_system(directory), role).end_run(error, "")
        raise


def _create_estimator(scope: Detection, original: Original, *args: Any, **kwargs: Any) -> Any:
    """``model_lib`` has kept its own references to the readers of configs, but it hands the result to a creator."""
    bound = _arguments(original, *args, **kwargs)
    path, create = os.fsdecode(bound.arguments["pipeline_config_path"]), bound.arguments["model_fn_creator"]
    made: List[DetectionJob] = []

    def create_model_fn(model_fn: Any, protos: configs.Configs, hparams: Any, *rest: Any, **named: Any) -> Any:
        made.append(scope.begin(path, protos))
        made[-1].fine_tunes = getattr(hparams, "load_pretrained", True)
        return create(model_fn, protos, hparams, *rest, **named)

    bound.arguments["model_fn_creator"] = create_model_fn
    with configs.explaining(path):
        result = original(*bound.args, **bound.kwargs)
    for job in made:
        job.model_dir = os.fsdecode(result["estimator"].model_dir)
        job.is_in_cluster = bool(result["estimator"].config.cluster_spec)
        job.input_fns = [result["train_input_fn"], *_eval_input_fns(result)]
    return result


def _eval_input_fns(named: Mapping[str, Any]) -> List[Any]:
    """The older API has only one."""
    return named.get("eval_input_fns", [named.get("eval_input_fn")])


def _create_specs(scope: Detection, original: Original, *args: Any, **kwargs: Any) -> Any:
    given = _arguments(original, *args, **kwargs).arguments
    if scope.job:
        scope.job.evaluates = any(input_fn in scope.job.input_fns for input_fn in _eval_input_fns(given))
        scope.job.trains_on_config = given["train_input_fn"] in scope.job.input_fns
    return original(*args, **kwargs)


def _read_dataset(scope: Detection, original: Original, *args: Any, **kwargs: Any) -> Any:
    """Only the records that ``build`` asks for are known to go to the API's decoder.

    The API keeps references to ``build`` that no patch reaches, so it is recognised as the caller of the patch.
    """
    if inspect.stack(0)[2].frame.f_globals is not inspect.unwrap(original).__globals__:
        return original(*args, **kwargs)
    reader = _arguments(original, *args, **kwargs).arguments["config"]
    if scope.job and scope.job.checked.input_error and reader == scope.job.protos.get("train_input_config"):
        raise scope.job.checked.input_error
    records, inputs = original(*args, **kwargs), DATASETS.scope
    if inputs is None or _holds_sequences(reader) or not supported(inputs.context()):
        return records
    if scope.job is None:
        return checked_records(inputs.context(), records, reader, None)
    scope.job.has_checked_records = True
    return checked_records(inputs.context(), records, reader, configs.num_classes(scope.job.protos))


def _holds_sequences(reader: Any) -> bool:
    field = reader.DESCRIPTOR.fields_by_name.get("input_type")
    return field is not None and field.enum_type.values_by_number[reader.input_type].name != "TF_EXAMPLE"


def _available(
    scope: Detection, original: Original, variables: Any, checkpoint_path: Any, *args: Any, **kwargs: Any
) -> Any:
    found, job = original(variables, checkpoint_path, *args, **kwargs), scope.job
    if job and checkpoint_path == job.config.fine_tune_checkpoint:
        job.restored = Restored.of(checkpoint_path, variables, found)
        if job.is_legacy and not found:  # Its next line fails with "No variables to save".
            raise ModelMismatchError("{} {}".format(job.restored, job.restored.why_low()))
    return found


_REPLACEMENTS: Dict[str, Dict[str, Original]] = {
    "config_util": {"get_configs_from_pipeline_file": _read_file, "get_configs_from_multiple_files": _read_files},
    "dataset_builder": {"read_dataset": _read_dataset},
    "model_lib": {"create_estimator_and_inputs": _create_estimator, "create_train_and_eval_specs": _create_specs},
    "trainer": {"train": _train},
    "variables_helper": {"get_variables_available_in_checkpoint": _available},
}


@functools.lru_cache(maxsize=None)
def _patch_for(part: str, module: Any) -> Patch[Detection]:
    return Patch(
        lambda: [Replacement(module, *item) for item in _REPLACEMENTS[part].items() if hasattr(module, item[0])]
    )
