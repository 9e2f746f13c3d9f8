"""The temporary directory through which a supervisor and one child talk. Files work alike on every system."""

import json
import os
import shutil
import tempfile
from typing import Any, Dict, List

from resilient_train._supervisor.heartbeat import Heartbeat

Message = Dict[str, Any]


class Channel:
    """One end. Its files stay open, so a cleaner of old temporary files does no harm."""

    def __init__(self, directory: str, is_supervisor: bool = False) -> None:
        self.directory = directory
        self.heartbeat = Heartbeat(os.path.join(directory, "heartbeat"), create=is_supervisor)
        outgoing, incoming = ("down", "up") if is_supervisor else ("up", "down")
        self._outgoing = open(os.path.join(directory, outgoing), "ab", buffering=0)
        self._incoming = open(os.path.join(directory, incoming), "w+b" if is_supervisor else "rb", buffering=0)
        self.stacks = open(os.path.join(directory, "stacks"), "w+b" if is_supervisor else "ab", buffering=0)
        self._partial = b""

    @classmethod
    def create(cls) -> "Channel":
        return cls(tempfile.mkdtemp(prefix="resilient-train-"), is_supervisor=True)

    def send(self, message: Message) -> None:
        """Raises OSError. The leading newline ends whatever a failed write has left."""
        line = b"\n" + json.dumps(message).encode("ascii") + b"\n"
        if self._outgoing.write(line) != len(line):
            raise OSError("{} is full".format(self.directory))

    def receive(self) -> List[Message]:
        """The messages that have arrived since the last call."""
        *lines, self._partial = (self._partial + (self._incoming.read() or b"")).split(b"\n")
        messages = []
        for line in filter(None, lines):
            try:
                messages.append(json.loads(line.decode("ascii")))
            except ValueError:
                continue  # Torn. The sender knows.
        return messages

    def remove(self) -> None:
        for part in (self.heartbeat, self._outgoing, self._incoming, self.stacks):
            part.close()
        shutil.rmtree(self.directory, ignore_errors=True)
