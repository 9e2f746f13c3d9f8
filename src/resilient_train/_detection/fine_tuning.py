"""Works out how much of a model its ``fine_tune_checkpoint`` restores, and reports that."""

from typing import Any, Dict, List, NamedTuple, Optional

from resilient_train._ledger import Ledger
from resilient_train._text import listed, printable
from resilient_train._tf import tf
from resilient_train._tf.graphs import primary

#: Below this share, a restore that left out some of what the API asked for gets a warning.
LOW_SHARE = 0.5

_ADVICE = (
    'Check that fine_tune_checkpoint_type is "detection" for a detector and "classification" for a backbone, and that '
    "the feature extractor and its depth are those of the checkpoint."
)


class Restored(NamedTuple):
    """Counts the numbers in trainable variables, so neither optimizer slots nor moving averages."""

    checkpoint: str
    weights: int
    trainable_weights: int
    #: The trainable variables that were looked for and are absent or of another shape, the largest first.
    missing: List[str]

    @classmethod
    def of(cls, checkpoint: str, wanted: Any, found: Any) -> "Restored":
        """``wanted`` and ``found`` are lists or dicts of variables of the default graph."""
        sizes = _sizes(tf.trainable_variables())
        restored = sizes.keys() & _sizes(found).keys()
        missing = (sizes.keys() & _sizes(wanted).keys()) - restored
        ranked = sorted(missing, key=lambda name: (-sizes[name], name))
        return cls(checkpoint, sum(sizes[name] for name in restored), sum(sizes.values()), ranked)

    @property
    def share(self) -> float:
        return self.weights / max(1, self.trainable_weights)

    @property
    def is_low(self) -> bool:
        """A whole backbone under large heads is a small share too, and no mistake."""
        return self.share < LOW_SHARE and (bool(self.missing) or not self.weights)

    def __str__(self) -> str:
        return "fine_tune_checkpoint {} restores {:.1%} of the trainable weights ({:,} of {:,}).".format(
            printable(self.checkpoint), self.share, self.weights, self.trainable_weights
        )

    def why_low(self) -> str:
        absent = "Not in it, or of another shape: {}. ".format(listed(self.missing, 3)) if self.missing else ""
        return absent + _ADVICE


def _sizes(variables: Any) -> Dict[str, int]:
    sizes: Dict[str, int] = {}
    for variable in variables.values() if isinstance(variables, dict) else variables:
        if isinstance(variable, (list, tuple)) or type(variable).__name__ == "PartitionedVariable":
            sizes.update(_sizes(list(variable)))
        else:
            sizes[primary(variable).op.name] = variable.shape.num_elements() or 0
    return sizes


def report(ledger: Ledger, checkpoint: str, restored: Optional[Restored]) -> None:
    """For a session that has started afresh. ``restored`` is None if the trainer never opened the checkpoint."""
    if restored is None:
        ledger.record("fine_tuned", "fine_tune_checkpoint is not used.", checkpoint=checkpoint, share=0.0)
        _shout(
            ledger,
            "fine_tune_checkpoint {} restores 0% of the trainable weights, since this trainer never reads it. Some "
            "releases of model_main.py do so only if create_estimator_and_inputs gets "
            "hparams=model_hparams.create_hparams(). Add that argument, or use legacy/train.py.".format(
                printable(checkpoint)
            ),
        )
        return
    ledger.record(
        "fine_tuned",
        str(restored),
        checkpoint=checkpoint,
        share=restored.share,
        restored_weights=restored.weights,
        trainable_weights=restored.trainable_weights,
        missing=restored.missing[:20],
    )
    if restored.is_low:
        _shout(ledger, "{} {}".format(restored, restored.why_low()))


def _shout(ledger: Ledger, message: str) -> None:
    """The API logs hundreds of warnings of its own as it starts. The name puts this one into the summary too."""
    ledger.record("warning", "THE MODEL TRAINS FROM MOSTLY RANDOM WEIGHTS.\n" + message, name="fine_tune_checkpoint")
