"""Which task of a cluster this process is. Nothing else reads ``TF_CONFIG`` or a launcher's rank."""

import hashlib
import json
import os
import sys
from typing import Any, Collection, NamedTuple, Optional, Tuple

#: The variables for the rank and for the number of ranks. A launcher that runs inside another comes before it.
_LAUNCHERS = (
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", ""),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class Role(NamedTuple):
    """Its text, as in "chief-0", names the task's ledger and its lock."""

    task_type: str
    task_id: str = "0"

    def __str__(self) -> str:
        return "{}-{}".format(self.task_type, self.task_id)

    @property
    def is_chief(self) -> bool:
        return self.task_type in ("chief", "master")

    @property
    def is_evaluator(self) -> bool:
        return self.task_type == "evaluator"

    @property
    def takes_steps(self) -> bool:
        return self.task_type not in ("ps", "evaluator")

    @classmethod
    def parse(cls, text: str) -> "Role":
        task_type, _, task_id = text.rpartition("-")
        return cls(task_type, task_id)

    @classmethod
    def of_rank(cls, rank: int) -> "Role":
        return cls("worker" if rank else "chief", str(rank))

    @classmethod
    def of_config(cls, config: Any) -> "Role":
        """From an Estimator's ``RunConfig``, which shows an evaluator no cluster."""
        is_alone = not config.cluster_spec and config.task_type != "evaluator"
        if is_alone:
            return cls("chief", str(config.task_id))
        return cls.of_task(config.task_type, config.task_id, config.cluster_spec.jobs if config.cluster_spec else ())

    @classmethod
    def of_task(cls, task_type: str, index: Any, jobs: Collection[str]) -> "Role":
        """In a cluster with no chief, TensorFlow gives that work to worker 0."""
        has_no_chief = "worker" in jobs and "chief" not in jobs and "master" not in jobs
        return cls("chief" if has_no_chief and (task_type, str(index)) == ("worker", "0") else task_type, str(index))

    @classmethod
    def in_cluster(cls, is_chief: bool, is_saving: bool) -> "Role":
        """For training code that, unlike an Estimator, does not say which task it is."""
        arguments = hashlib.sha256(b"\0".join(map(os.fsencode, sys.argv))).hexdigest()
        return _from_tf_config() or (cls("chief") if is_chief and is_saving else cls("worker", arguments[:6]))

    @classmethod
    def expected(cls) -> Optional["Role"]:
        """What the environment says, or None if the script has yet to work it out from a rank."""
        is_first = not launched_as()[0] and not _number("RANK")
        return _from_tf_config() or (cls("chief") if is_first else None)


def launched_as() -> Tuple[Optional[int], Optional[int]]:
    """This process's number among those that a launcher has started, and their count. Either may be unknown."""
    for rank_name, size_name in _LAUNCHERS:
        if _number(rank_name) is not None:
            return 0 if _number(size_name) == 1 else _number(rank_name), _number(size_name)
    return None, None


def rank() -> Optional[int]:
    """This process's rank among several that train one model. None if ``TF_CONFIG`` gives it a task.

    Launchers number the independent tasks of a sweep too, so a number counts only with a means to talk to the others.
    """
    can_talk = in_lockstep() or "mpi4py.MPI" in sys.modules
    return launched_as()[0] if can_talk and not _from_tf_config() else None


def in_lockstep() -> bool:
    """Whether this is one of several Horovod ranks, each of which waits for the others in every step."""
    try:
        return sys.modules["horovod.tensorflow"].size() > 1
    except (KeyError, AttributeError, ValueError):  # It is not imported, or not initialised.
        return (_number("HOROVOD_SIZE") or 1) > 1


def _number(name: str) -> Optional[int]:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def _from_tf_config() -> Optional[Role]:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        return Role.of_task(str(config["task"]["type"]), config["task"].get("index", 0), config.get("cluster", ()))
    except (KeyError, TypeError, ValueError):
        return None
