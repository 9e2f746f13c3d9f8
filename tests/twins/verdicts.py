"""Compares a protected run with its twin, and says how it ended. Needs no TensorFlow."""

import re
from typing import NamedTuple, Optional, Tuple

import numpy as np

from tests.twins import data, forms
from tests.twins.forms import BATCH, EPOCHS, EXAMPLES, PERIOD

RIGHT, STOPPED, GAVE_UP, WRONG = ENDS = ("right", "stopped", "gave up", "wrong")
BROKEN = "broken"  # The test itself has failed: the twin did not run, or a fault never fired.
TERMINATED = (143, -15)

_FILES = r"(train|test)\.record|labels\.txt"
_EXAMPLE = _FILES + r"|\b(row|example|element|record|item) #?\d+"
#: For each fault, what a message that names it holds.
CAUSES = {
    "damaged": _FILES,
    "unparsable": _FILES,
    "label": _EXAMPLE,
    "nan": _EXAMPLE,
    "lost": r"Unavailable|Socket closed|session (was|is) lost|lost (its |the )?session",
    "kill": r"SIGKILL|killed",
    "sigterm": r"SIGTERM|resume|position",
    "disk": r"disk|File too large",
}
#: A flag, a command, a field of the policy, or a clause that begins with an order.
REMEDY = (
    r"(?<![\w-])--[a-z]+|resilient-train (check|repair|run)|Policy[.(]|independent_streams"
    r"|(^|[.:;,] |\b(or|and|then) )(give|pass|use|set|put|remove|delete|repair|fix|correct|replace|make|run|start|"
    r"restart|count|restore|feed|read|keep|move|add|drop|leave|free|filter|write|store|save|check|zip|join|let) "
)


class Outcome(NamedTuple):
    code: Optional[int]  # None after a hang.
    output: str
    result: Optional[dict]  # The final variables by name, and "outputs".
    best_step: Optional[int] = None
    fired: Tuple[str, ...] = ()


class Verdict(NamedTuple):
    end: str
    reason: str = ""


def judge(form, run, twin):
    harm = _harm_to_best_model(run)
    if harm:
        return Verdict(WRONG, harm)
    if run.code is None:
        return Verdict(GAVE_UP, "hung")
    if run.code == 0:
        difference = _difference(form, run, twin)
        if difference:
            return Verdict(WRONG, difference)
        unfired = [fault.kind for fault in form.process_faults if fault.kind not in run.fired]
        return Verdict(BROKEN, "never fired: " + ", ".join(unfired)) if unfired else Verdict(RIGHT)
    if run.code in TERMINATED and "sigterm" in run.fired and not forms.resumes_by_itself(form):
        return Verdict(RIGHT, "left on SIGTERM; the script itself cannot resume")
    messages = library_messages(run.output)
    errors = [message for message in messages if not re.match(r"WARNING|W\d{4} ", message)]
    last_words = errors or re.findall(r"^[\w.]+Error\b.*", run.output, re.M) or [""]
    ending = "exit {}: {}".format(run.code, last_words[-1][:200])
    if forms.must_finish(form):
        return Verdict(GAVE_UP, "had to finish, since {}; {}".format(forms.must_finish(form), ending))
    met = [fault.kind for fault in form.faults if fault.kind in forms.DATA_FAULTS + run.fired]
    if not any(re.search(CAUSES[kind], message, re.I) for kind in met for message in messages):
        return Verdict(GAVE_UP, "named no cause; " + ending)
    if not any(re.search(REMEDY, message, re.I) for message in errors):  # A warning's is for something else.
        return Verdict(GAVE_UP, "named no remedy; " + ending)
    return Verdict(STOPPED, ending)


def library_messages(output):
    """Each warning, error or exception that bears the library's name, with the lines that continue it."""
    messages, is_open = [], False
    for line in output.splitlines():
        if re.match(r"\s*(File \"|Traceback|During handling|The above exception|Original stack|$)", line):
            is_open = False
        elif re.match(r"INFO|DEBUG|I\d{4} ", line):
            is_open = False
        elif re.match(r"(?! ).{0,60}resilient[_-]train(?![/\w])", line):
            messages.append(line)
            is_open = True
        elif re.match(r"[A-Z]+:|[IWEF]\d{4} |\d{4}-\d\d-\d\d |RESULT |Saved the best|===", line):
            is_open = False
        elif is_open:
            messages[-1] += " " + line.strip()
    return messages


def _validation_error(step):
    return abs(step // PERIOD - 2)


def _harm_to_best_model(run):
    """However the run has ended, the file must hold the best of the models that the script has saved there."""
    saved = [int(step) for step in re.findall(r"Saved the best model at step (\d+)", run.output)]
    if not saved:
        return ""
    best = min(saved, key=_validation_error)
    if run.best_step in saved and _validation_error(run.best_step) == _validation_error(best):
        return ""
    return "the best model, of step {}, was replaced by that of step {}".format(best, run.best_step)


def _difference(form, run, twin):
    if run.result is None:
        return "exit 0 before the script's end"
    if set(run.result) != set(twin.result):
        return "other variables than the twin's: {}".format(sorted(set(run.result) ^ set(twin.result)))
    for check in (_steps, _counts, _pairing, _state, _weights):
        difference = check(form, run.result, twin.result)
        if difference:
            return difference
    if twin.best_step is not None and (run.best_step or 0) // PERIOD != twin.best_step // PERIOD:
        return "the best model is of step {}, the twin's of {}".format(run.best_step, twin.best_step)
    return ""


def _steps(form, ours, twins):
    least = most = twins["global_step"]
    bad = len(form.bad_examples("train"))
    if bad and form.end == "input":  # From every batch refilled, to none.
        least, most = -(-EPOCHS * (EXAMPLES - bad) // BATCH), EPOCHS * EXAMPLES // BATCH
    if not least <= ours["global_step"] <= most:
        return "{:g} steps, the twin has {:g}".format(ours["global_step"], twins["global_step"])
    return ""


def _counts(form, ours, twins):
    bad = sorted(form.bad_examples("train"))
    if any(ours["seen"][example] for example in bad):
        return "a bad example was counted"
    seen, expected = np.delete(ours["seen"], bad), np.delete(twins["seen"], bad)
    if form.end != "input":
        # Each meeting with a bad example may have left one batch short.
        total, short = int(seen.sum()), int(expected.sum() - seen.sum())
        passes = EPOCHS + (len(form.process_faults) if _starts_anew(form) else 0)
        if not 0 <= short <= len(bad) * passes:
            return "{} examples were trained on, by the twin {:g}".format(total, expected.sum())
        if _starts_anew(form):
            return "an example was counted {:g} times".format(seen.max()) if seen.max() > passes else ""
        if form.shuffle == "unseeded" or (form.shuffle == "seeded" and form.faults):  # Any may be in the last pass.
            seen, expected = np.sort(seen)[::-1], _first(total, len(seen))
        elif short:
            expected = _first(total, len(seen))
    if (seen != expected).any():
        return "{} examples were trained on too often, {} too seldom".format(
            (seen > expected).sum(), (seen < expected).sum()
        )
    return ""


def _first(total, examples):
    """The counts after the first ``total`` examples of passes in order."""
    return np.bincount(np.arange(total) % examples, minlength=examples)


def _starts_anew(form):
    """A generator that never ends has no epochs to keep through a recovery."""
    return form.input == "generator" and form.end != "input" and form.has("lost", "kill", "sigterm")


def _pairing(form, ours, twins):
    mispaired = sum(ours["label_sums"][i] != ours["seen"][i] * data.label_of(i) for i in range(EXAMPLES))
    return "{} examples had another's label".format(mispaired) if mispaired else ""


def _state(form, ours, twins):
    extra_steps = abs(ours["global_step"] - twins["global_step"])
    for name, most_a_step in (("rate_sum", 0.1), ("prior", 0.02)):  # The second optimizer moves the prior.
        if name in twins and not abs(ours[name] - twins[name]) <= 1e-5 + extra_steps * most_a_step:
            return "{} is {:.4f}, the twin's {:.4f}".format(name, ours[name], twins[name])
    if ours.get("embedding") != twins.get("embedding"):
        return "the loaded weights are {}, the twin's {}".format(ours["embedding"], twins["embedding"])
    if ours.get("outputs") != twins.get("outputs"):
        differing = set(ours["outputs"].items()) ^ set(twins["outputs"].items())
        return "the outputs differ for {} names".format(len({name for name, _ in differing}))
    return ""


def _weights(form, ours, twins):
    if not np.isfinite(ours["weights"]).all():
        return "the weights are not finite"
    if not form.faults and form.shuffle != "unseeded":
        same = ours["weights"] == twins["weights"]
    elif form.shuffle == "none" and not form.bad_examples("train") and not _starts_anew(form):
        same = np.allclose(ours["weights"], twins["weights"], atol=1e-5)
    else:  # The batches differ, so the weights need only have come about as far.
        same = 0.5 < np.linalg.norm(ours["weights"]) / np.linalg.norm(twins["weights"]) < 2
    return "" if same else "the weights differ from the twin's"
