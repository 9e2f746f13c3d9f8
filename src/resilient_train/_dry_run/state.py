"""What the child of a dry run tells its parent, besides its ledger."""

import json
import os
from typing import List, NamedTuple, Sequence

from resilient_train._files import LOCAL

JOB_FILE = "job.json"
_STATE_FILE = "state.json"


class State(NamedTuple):
    """Everything in it is a JSON value."""

    #: Whose input is being read. It is empty until a training call is reached.
    trainer: str = ""
    batches: int = 0
    #: The kind, the place and the message of each finding that is not the guards'.
    findings: Sequence[List[str]] = ()
    has_ended: bool = False
    #: Why the dry run cannot be made.
    refusal: str = ""
    #: What each kind of fault would lead to in a real run.
    protection: Sequence[str] = ()

    @classmethod
    def read(cls, directory: str) -> "State":
        """Before the first write, and on Windows during one, there is nothing to read."""
        try:
            return cls(**json.loads(LOCAL.read(os.path.join(directory, _STATE_FILE)).decode()))
        except (FileNotFoundError, PermissionError):
            return cls()

    def write(self, directory: str) -> None:
        LOCAL.write(os.path.join(directory, _STATE_FILE), json.dumps(self._asdict()).encode())
