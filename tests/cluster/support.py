"""A cluster of real processes on 127.0.0.1, each task under a supervisor of its own."""

import json
import os
import time

from resilient_train._files import LOCAL
from resilient_train._ledger.events import read_events
from tests.cluster.network import free_addresses
from tests.supervisor.support import PATIENCE_SECS, RUN

SERVERS = ("chief", "worker", "ps")


class Cluster:
    """``prefix`` has the words that run a command in the cluster's network."""

    def __init__(self, bench, prefix):
        self.bench, self.tasks = bench, {}
        self._command = [*prefix, *RUN]
        self._spec = {kind: [address] for kind, address in zip(SERVERS, free_addresses(len(SERVERS)))}

    def start(self, kind, options, max_steps):
        # gRPC would send even loopback traffic to a proxy.
        env = {name: value for name, value in self.bench.env.items() if not name.lower().endswith("_proxy")}
        env["TF_CONFIG"] = json.dumps({"cluster": self._spec, "task": {"type": kind, "index": 0}})
        script = [os.path.join(os.path.dirname(os.path.abspath(__file__)), "task.py"), str(max_steps)]
        with open(str(self.bench.path / (kind + ".log")), "wb") as log:
            self.tasks[kind] = self.bench.start(
                *options, script=script, command=self._command, env=env, stdout=log, stderr=log
            )

    def log(self, kind):
        return (self.bench.path / (kind + ".log")).read_text(errors="replace")

    def events(self, kind, writer=""):
        """The events of one kind, from the ledger files with ``writer`` in their names."""
        found = read_events(LOCAL, str(self.bench.path / "model"))
        return [event for event in found if event.kind == kind and writer in event.writer]

    def until(self, condition):
        """Fails at once if a task ends meanwhile."""
        deadline = time.monotonic() + PATIENCE_SECS
        while not condition():
            for kind, task in self.tasks.items():
                assert task.poll() is None, "The {} has ended:\n{}".format(kind, self.log(kind)[-4000:])
            assert time.monotonic() < deadline, "\n".join(self.log(kind)[-2000:] for kind in self.tasks)
            time.sleep(0.1)

    def exit_code(self, kind):
        return self.tasks[kind].wait(PATIENCE_SECS)
