"""Where the weights of a session came from."""

import collections
from typing import Any, Counter, Dict, Iterable, NamedTuple, Optional, Tuple

from resilient_train._ledger import Ledger
from resilient_train._rules import RelaunchFacts
from resilient_train._supervisor.link import Link
from resilient_train._text import listed, printable
from resilient_train._tf import tf
from resilient_train._tf.effects import Effects, Variables, checkpoint_named

#: The sources of a value that is not from a checkpoint. No path holds a NUL.
_INITIALIZER, _SCRIPT = "\0initializer", "\0script"


class Origin(NamedTuple):
    #: The one that gave most of the weights.
    checkpoint: Optional[str]
    #: Of the numbers in the weights: those from checkpoints, and those that the script assigned itself.
    share: float
    assigned_share: float
    #: The weights that have their initial values.
    initialised: Tuple[str, ...]


class WeightOrigins:
    """Follows the assignments in one session's runs, whichever API has made them."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._sources: Dict[str, str] = {}
        #: A checkpoint that was restored, and then overwritten by the initializers.
        self._wiped: Optional[str] = None
        #: The variables that the script has assigned after a restore, each with that checkpoint.
        self.overwritten: Dict[str, str] = {}

    def note(self, effects: Effects, feed_dict: Any) -> None:
        """After a run."""
        paths: Dict[int, str] = {}
        for name, tensor, is_initializer in effects.assigned:
            if tensor is not None and id(tensor) not in paths:
                paths[id(tensor)] = checkpoint_named(tensor, feed_dict) or _SCRIPT
            source = paths[id(tensor)] if tensor is not None else _INITIALIZER if is_initializer else _SCRIPT
            old = self._sources.get(name, _INITIALIZER)
            if source == _INITIALIZER and old not in (_INITIALIZER, _SCRIPT) and name in self._variables.weights:
                self._wiped = old
            if source == _SCRIPT and old not in (_INITIALIZER, _SCRIPT):
                self.overwritten[name] = old
            elif source != _SCRIPT:
                self.overwritten.pop(name, None)
            self._sources[name] = source

    def note_restored(self, name: str) -> None:
        self._sources[name] = self.overwritten.pop(name)

    @property
    def checkpoints(self) -> Iterable[str]:
        return {*self._sources.values(), *self.overwritten.values()} - {_INITIALIZER, _SCRIPT}

    def origin(self, among: Optional[Iterable[str]] = None) -> Optional[Origin]:
        """None if this process gave no weight its value, as on a worker."""
        sizes = self._variables.weights
        names = [name for name in (sizes if among is None else among) if name in sizes and name in self._sources]
        counts: Counter[str] = collections.Counter()
        for name in names:
            counts[self._sources[name]] += sizes[name]
        total = sum(counts.values())
        if not total:
            return None
        _, assigned = counts.pop(_INITIALIZER, 0), counts.pop(_SCRIPT, 0)
        initialised = tuple(sorted(name for name in names if self._sources[name] == _INITIALIZER))
        checkpoint = counts.most_common(1)[0][0] if counts else None
        return Origin(checkpoint, sum(counts.values()) / total, assigned / total, initialised)

    def record(self, ledger: Ledger, origin: Origin, mode: str, is_own: bool) -> None:
        """``is_own`` says that the checkpoint is one of this very training, and not one to start from."""
        subject = "Training" if mode == "train" else "Evaluation"
        path, share = printable(origin.checkpoint or ""), origin.share
        if origin.checkpoint and (is_own or (mode != "train" and not origin.initialised)):
            kind, how = "resumed", "has the weights of " + path
            how += ", but for {:.1%} of them".format(1 - share) if origin.initialised else ""
        elif origin.checkpoint:
            kind, how = "warm_started", "is warm-started from {}, which gives {:.1%} of the weights".format(path, share)
            how += ". These keep their initial values: " + listed(origin.initialised, 8) if origin.initialised else ""
        elif origin.assigned_share:
            share = origin.assigned_share
            kind, how = "warm_started", "begins with {:.1%} of the weights assigned by the script".format(share)
        else:
            kind, how = "initialised", "has freshly initialised weights"
        message = "{} {}.".format(subject, how)
        ledger.record("weights", message, origin=kind, checkpoint=origin.checkpoint, share=share, mode=mode)
        if self._wiped and not origin.checkpoint:
            ledger.warn_once(
                "{} was restored, but the initializers ran afterwards and replaced its weights. Run them before the "
                "restore.".format(printable(self._wiped))
            )
        elif mode != "train" and kind == "initialised":
            ledger.warn_once(
                "No checkpoint was restored, so the evaluation is of random weights and its results mean nothing. "
                "Check the model directory, and that training has saved a checkpoint there."
            )
        elif mode != "train" and origin.initialised:
            ledger.warn_once(
                "The evaluation uses weights that were not restored from a checkpoint, and have their initial values: "
                "{}. Check which variables the saver covers.".format(listed(origin.initialised))
            )


def restore_overwritten(session: Any, origins: WeightOrigins, link: Link) -> None:
    """After a recovery. What a script loads into its weights when it starts, it must not load over trained ones."""
    variables = Variables.of(session.graph)
    for name, path in [each for each in origins.overwritten.items() if each[0] in variables.weights]:
        reader = tf.train.NewCheckpointReader(path)
        if reader.has_tensor(name):
            variables.all[name].load(reader.get_tensor(name), session)
            origins.note_restored(name)
        else:
            link.check_relaunch(RelaunchFacts("", reset=(name + " is assigned anew after the restore",)))
