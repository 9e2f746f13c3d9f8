"""The answer of a rule that says no."""

from typing import NamedTuple, Type

from resilient_train._errors import ResilientTrainError


class Refusal(NamedTuple):
    #: A clause, which completes "It cannot be done: ...".
    cause: str
    #: Whole sentences.
    remedy: str
    #: What a run that it stops raises.
    kind: Type[ResilientTrainError] = ResilientTrainError

    def __str__(self) -> str:
        return "{}. {}".format(self.cause, self.remedy)

    def error(self, preface: str) -> ResilientTrainError:
        return self.kind("{}: {}".format(preface, self))
