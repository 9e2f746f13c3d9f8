"""The settings of a run."""

import difflib
import math
import numbers
import os
from typing import Any, Callable, Dict, NamedTuple, Optional


class Field(NamedTuple):
    """A plain setting. The command line and the absl flags are made from these."""

    name: str
    kind: type
    default: Any
    help: str
    minimum: float = 0
    maximum: float = math.inf


FIELDS = (
    Field("max_bad_fraction", float, 0.05, "Share of the examples that may be bad. 0 stops at the first.", 0, 1),
    Field("guard_input", bool, True, "Put guards into the input pipeline. Sessions and checkpoints keep theirs."),
    Field("strict_eval", bool, False, "Stop at the first bad example in evaluation."),
    Field("independent_streams", bool, False, "Streams that meet by position are unrelated, so one may skip alone."),
    Field("min_image_size", int, None, "Skip an example whose image has a side of fewer pixels when it is batched.", 1),
    Field("mask_key", str, None, "The part of an example that must have the height and width of its image."),
    Field("image_key", str, None, "The part of an example that is its image, where that is not plain to see."),
    Field("check_detection", bool, True, "Check the config and the annotations of the Object Detection API."),
    Field("max_record_bytes", int, 512 << 20, "Refuse a record larger than this.", 1, (1 << 32) - 1),
    Field("max_quarantine_bytes", int, 256 << 20, "Keep copies of bad examples up to this total size."),
    Field("max_attempts", int, 5, "Attempts in a row without progress before the run stops.", 1),
    Field("backoff_secs", float, 1.0, "Wait before the first retry. It doubles with each further one."),
    Field("max_backoff_secs", float, 60.0, "The longest wait between two attempts."),
    Field("grace_secs", float, 30.0, "After SIGTERM or Ctrl-C, the time in which to finish the step and save."),
    Field("max_catch_up_secs", float, 60.0, "After a recovery, the time in which to bring the input to its position."),
    Field("restart_input", bool, False, "Start an input anew where it cannot be resumed exactly, and do not stop."),
    Field("save_interval_secs", float, None, "Replaces the save interval of a Slim loop.", 0.001),
    Field("hang_timeout_secs", float, None, "Under a supervisor, relaunch after a stall of this length. 0 is never."),
)


def _checked(field: Field, value: Any) -> Any:
    if value is None and field.default is None:
        return None
    if field.kind is bool:
        if not isinstance(value, bool):
            raise TypeError("Policy.{} must be True or False, not {!r}.".format(field.name, value))
        return value
    if field.kind is str:
        if not isinstance(value, str):
            raise TypeError("Policy.{} must be a string, not {!r}.".format(field.name, value))
        if not value:
            raise ValueError("Policy.{} must not be empty. Leave it out instead.".format(field.name))
        return value
    noun = "a whole number" if field.kind is int else "a number"
    if isinstance(value, bool) or not isinstance(value, numbers.Integral if field.kind is int else numbers.Real):
        raise TypeError("Policy.{} must be {}, not {!r}.".format(field.name, noun, value))
    number = field.kind(value)
    if not (math.isfinite(number) and field.minimum <= number <= field.maximum):
        upper = "up" if field.maximum == math.inf else "to {:,}".format(field.maximum)
        raise ValueError(
            "Policy.{} must be {} from {} {}, not {}.".format(field.name, noun, field.minimum, upper, value)
        )
    return number


class Policy:
    """Immutable settings, checked when made. All are keyword arguments; ``docs/policy.md`` lists them.

    >>> Policy(max_bad_fraction=0).replace(max_attempts=3)
    Policy(max_bad_fraction=0.0, max_attempts=3)
    """

    max_bad_fraction: float
    guard_input: bool
    strict_eval: bool
    independent_streams: bool
    min_image_size: Optional[int]
    mask_key: Optional[str]
    image_key: Optional[str]
    check_detection: bool
    max_record_bytes: int
    max_quarantine_bytes: int
    max_attempts: int
    backoff_secs: float
    max_backoff_secs: float
    grace_secs: float
    max_catch_up_secs: float
    restart_input: bool
    save_interval_secs: Optional[float]
    hang_timeout_secs: Optional[float]
    on_event: Optional[Callable[[Any], None]]

    def __init__(self, *, on_event: Optional[Callable[[Any], None]] = None, **settings: Any) -> None:
        if on_event is not None and not callable(on_event):
            raise TypeError("Policy.on_event must be a function of one event, not {!r}.".format(on_event))
        names = [field.name for field in FIELDS]
        for name in settings:
            if name not in names:
                choices = difflib.get_close_matches(name, names, 1) or names
                raise TypeError("Policy has no setting {!r}. Did you mean {}?".format(name, " or ".join(choices)))
        vars(self).update({field.name: _checked(field, settings.get(field.name, field.default)) for field in FIELDS})
        vars(self)["on_event"] = on_event

    def replace(self, **changes: Any) -> "Policy":
        """A copy with some settings changed."""
        return Policy(**{**vars(self), **changes})

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Policy cannot be changed. Use policy.replace({}=...).".format(name))

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(getattr(self, field.name) for field in FIELDS))

    def __repr__(self) -> str:
        return "Policy({})".format(", ".join("{}={!r}".format(*item) for item in changed_settings(self).items()))


def changed_settings(policy: Policy) -> Dict[str, Any]:
    """The plain settings that differ from their defaults."""
    return {f.name: getattr(policy, f.name) for f in FIELDS if getattr(policy, f.name) != f.default}


def resolve(policy: Optional[Policy]) -> Policy:
    """The policy that a ``policy=`` argument stands for."""
    if policy is not None and not isinstance(policy, Policy):
        raise TypeError("policy must be a resilient_train.Policy or None, not {!r}.".format(policy))
    return policy or Policy()


def core_count() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
