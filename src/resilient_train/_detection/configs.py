"""Checks a pipeline config as a trainer holds it: parsed, and with its overrides applied."""

import contextlib
from typing import Any, Iterator, List, Mapping, NamedTuple, Optional, Sequence

from resilient_train._checkpoints import names
from resilient_train._checkpoints.verify import verify
from resilient_train._detection.pipeline_config import InputReader, PipelineConfig, read_pipeline_config
from resilient_train._detection.preflight import Problem, check_paths, wrong_encoding
from resilient_train._errors import CheckpointError, DataError
from resilient_train._text import printable
from resilient_train._user_files import UnreadableFileError, file_system

#: The API's dict of protos, with the keys "model", "train_config", "train_input_config" and those for evaluation.
Configs = Mapping[str, Any]


@contextlib.contextmanager
def explaining(path: Optional[str]) -> Iterator[None]:
    """Where the API fails to read a config, this adds the file, the line and the cause, if it finds them."""
    try:
        yield
    except Exception as error:
        try:
            encoding = read_pipeline_config(path).odd_encoding if path else ""
            if path and encoding:
                raise UnreadableFileError(path, wrong_encoding(encoding))
        except UnreadableFileError as clearer:
            raise clearer from error
        raise


def num_classes(configs: Configs) -> Optional[int]:
    model = configs.get("model")
    architecture = model.WhichOneof("model") if model is not None else None
    return getattr(getattr(model, architecture), "num_classes", None) if architecture else None


def summarised(configs: Configs, path: str, evaluates: bool, fine_tunes: bool) -> PipelineConfig:
    """Only the parts that this run will use. A sample config keeps its placeholders in the others."""
    protos = [("train", configs.get("train_input_config"))]
    if evaluates:
        protos += [("eval", proto) for proto in configs.get("eval_input_configs") or [configs.get("eval_input_config")]]
    readers = tuple(
        InputReader(role, tuple(proto.tf_record_input_reader.input_path), proto.label_map_path)
        for role, proto in protos
        if proto is not None
    )
    checkpoint = configs["train_config"].fine_tune_checkpoint if fine_tunes else ""
    return PipelineConfig(path, num_classes(configs), readers, checkpoint)


class Outcome(NamedTuple):
    """Of the checks before the graph is built."""

    warnings: Sequence[str] = ()
    #: Is due once the config's reader is known to be used. A script may have an input function of its own.
    input_error: Optional[DataError] = None


def check(config: PipelineConfig, model_dir: str, is_chief: bool) -> Outcome:
    """Raises for whatever would keep any trainer from its work, and then names all problems at once."""
    preflight = check_paths(config)
    problems = preflight.problems
    if preflight.fine_tune_checkpoint and is_chief and not _has_trained(model_dir):
        problems += _damage_in(preflight.fine_tune_checkpoint)
    fatal = [problem for problem in problems if problem.is_fatal]
    kinds = {problem.kind for problem in fatal}
    if kinds & {"fine_tune_checkpoint", "num_classes"}:
        raise (CheckpointError if kinds == {"fine_tune_checkpoint"} else DataError)(_refusal(config.path, fatal))
    warnings = [str(each) for each in problems if not each.is_fatal and each.kind != "not_records"]  # The reader's.
    return Outcome(warnings, DataError(_refusal(config.path, fatal)) if fatal else None)


def _has_trained(model_dir: str) -> bool:
    return any(names.step_in(name) is not None for name in names.checkpoints_in(file_system(model_dir), model_dir))


def _damage_in(prefix: str) -> List[Problem]:
    """A remote checkpoint is not downloaded just for this."""
    finding = verify(prefix, deep=file_system(prefix).is_local)
    if finding.good:
        return []
    advice = "Take an earlier checkpoint." if finding.non_finite else "Download and unpack it again."
    message = "fine_tune_checkpoint is damaged: {}. {}".format(finding.problem, advice)
    return [Problem("fine_tune_checkpoint", prefix, message, is_fatal=not finding.non_finite)]


def _refusal(path: str, problems: Sequence[Problem]) -> str:
    lines = ["{}{}".format("For evaluation, " * (problem.role == "eval"), problem) for problem in problems]
    return "{}\nSo training with {} does not start. Policy.check_detection turns this check off.".format(
        "\n".join(dict.fromkeys(lines)), printable(path)
    )
