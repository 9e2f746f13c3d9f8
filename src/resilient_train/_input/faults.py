"""Something in the input that cannot be used."""

from typing import Any, Dict, NamedTuple, Sequence, Tuple

from resilient_train._input.naming import NamedExample


class Fault(NamedTuple):
    kind: str
    #: The file or the example.
    name: str
    #: What is wrong with it.
    problem: str
    #: The bytes that make it the same fault the next time.
    content: Sequence[bytes]
    details: Dict[str, Any]
    copies: Sequence[Tuple[str, bytes]] = ()
    advice: str = ""

    @classmethod
    def of_example(cls, example: NamedExample, reason: str, stage: str, **details: Any) -> "Fault":
        details = {"unit": "example", "examples": 1, **example.details, **details, "error": reason, "stage": stage}
        return cls("bad_example", example.name, reason, example.content, details, example.copies)

    def __str__(self) -> str:
        return "{}: {}".format(self.name, self.problem)
