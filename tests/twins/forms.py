"""The forms of a script and its faults, how a seed draws one, and which of them have to finish."""

import random
from typing import NamedTuple, Tuple

EXAMPLES = 72
BATCH = 8
EPOCHS = 4  # Of a loop that its input ends.
STEPS = 32  # Of any other loop.
PERIOD = 8  # Steps between validations.
CLASSES = 10

#: What can end each loop. "restored" and "zero" are counts in Python, from the restored step and from 0.
ENDS = {
    "estimator": ("steps", "max_steps", "input", "hook"),
    "estimator_epochs": ("input",),
    "train_and_evaluate": ("max_steps",),
    "slim": ("max_steps", "input"),
    "monitored": ("hook", "input", "restored", "zero"),
    "supervisor": ("input", "restored", "zero"),
    "raw": ("input", "restored", "zero"),
    "keras": ("zero", "input"),
}
ESTIMATORS = ("estimator", "estimator_epochs", "train_and_evaluate")
HAND_WRITTEN = ("monitored", "supervisor", "raw")
INPUTS = ("dataset", "queue", "generator", "numpy", "feed", "fetched")
RECORD_INPUTS = ("dataset", "queue", "fetched")
LABELS = ("inside", "second", "position")
SHUFFLES = ("none", "seeded", "unseeded")
STATES = ("decay", "plateau", "loaded", "best", "two_optimizers", "predictions")
RECORD_FAULTS = ("damaged", "unparsable")
DATA_FAULTS = RECORD_FAULTS + ("label", "nan")
PROCESS_FAULTS = ("disk", "lost", "kill", "sigterm")  # Two together come in this order.


class Fault(NamedTuple):
    kind: str
    at: int  # The example; or the steps since the start, or since the process fault before this one.
    file: str = ""  # "train" or "test", for a fault in the data.

    def __str__(self):
        return "{}@{}{}".format(self.kind, "test:" if self.file == "test" else "", self.at)


class Form(NamedTuple):
    loop: str
    end: str
    input: str
    labels: str = "inside"
    shuffle: str = "none"
    fixed_batch: bool = False
    restores: bool = True
    state: Tuple[str, ...] = ()
    faults: Tuple[Fault, ...] = ()

    def __str__(self):
        words = [self.loop + "/" + self.end, self.input + "/" + self.labels]
        words += [self.shuffle] if self.shuffle != "none" else []
        words += ["fixed_batch"] if self.fixed_batch else []
        words += [] if self.restores else ["never_restores"]
        return " ".join(words + list(self.state) + ["[{}]".format(" ".join(map(str, self.faults)))])

    def has(self, *kinds):
        return any(fault.kind in kinds for fault in self.faults)

    def bad_examples(self, file):
        return {fault.at: fault.kind for fault in self.faults if fault.file == file}

    @property
    def process_faults(self):
        return [fault for fault in self.faults if fault.kind in PROCESS_FAULTS]


def draw(seed):
    """The form of a seed. Every form makes sense on stock TensorFlow."""
    rng = random.Random(seed)
    loop = rng.choice(list(ENDS) + ["estimator", "monitored", "raw"])
    end = rng.choice(ENDS[loop])
    source = rng.choice(_inputs(loop, end))
    labels = rng.choice(LABELS + ("inside",) * 3) if source in RECORD_INPUTS else "inside"
    if labels == "position" and loop in ("estimator_epochs", "keras"):
        labels = "second"
    states = _states(loop)
    form = Form(
        loop,
        end,
        source,
        labels,
        shuffle=rng.choice(_shuffles(end, source, labels)),
        fixed_batch=end != "input" and source in RECORD_INPUTS + ("feed",) and rng.random() < 0.3,
        restores=loop != "keras" and not (loop == "raw" and end != "restored" and rng.random() < 0.4),
        state=tuple(sorted(rng.sample(states, rng.choice((0, 1, 1, 2, 2))))),
    )
    return form._replace(faults=_draw_faults(rng, form))


def _inputs(loop, end):
    if loop == "keras":
        return ("feed",) if end == "input" else ("dataset", "dataset", "generator")
    in_graph = ("dataset", "dataset", "queue", "generator")
    if loop in ESTIMATORS:
        return in_graph + ("numpy",)
    if loop == "slim":
        return in_graph + ("queue",)
    return in_graph + (("fetched",) if end == "input" else ("fetched", "feed", "feed"))


def _shuffles(end, source, labels):
    if labels == "position" or source == "feed":
        return ("none",)
    if source in ("queue", "numpy"):  # A shuffling queue mixes its epochs, so only whole runs have known counts.
        return ("none", "unseeded") if end == "input" and labels == "inside" else ("none",)
    return ("none",) + SHUFFLES


def _states(loop):
    if loop == "keras":
        return ("decay", "plateau", "loaded", "best")
    if loop in ("estimator_epochs", "supervisor", "raw"):
        return STATES
    return ("loaded", "two_optimizers", "predictions") + (("decay", "plateau") if loop == "monitored" else ())


def _draw_faults(rng, form):
    possible = ["label", "nan", "lost", "kill", "sigterm"]
    possible += RECORD_FAULTS if form.input in RECORD_INPUTS or "predictions" in form.state else ()
    # A file that the script writes without TensorFlow is its own to retry.
    if form.loop != "keras" and not (form.loop == "estimator_epochs" and "best" in form.state):
        possible.append("disk")
    kinds = rng.sample(possible, rng.choice((0, 1, 1, 1, 1, 1, 1, 2, 2)))
    process = [kind for kind in PROCESS_FAULTS if kind in kinds]
    if len(process) == 2 and "disk" in process and (form.loop == "slim" or not form.restores):
        process.remove("disk")  # The next write may be the final save, with no step left for the other fault.
    faults = []
    for kind, example in zip([kind for kind in DATA_FAULTS if kind in kinds], rng.sample(range(EXAMPLES), 2)):
        in_test = kind in RECORD_FAULTS and "predictions" in form.state
        in_test = in_test and (form.input not in RECORD_INPUTS or rng.random() < 0.5)
        faults.append(Fault(kind, example, "test" if in_test else "train"))
    first = rng.randint(4, 14 if len(process) == 2 else 28)
    return tuple(faults + [Fault(kind, at) for kind, at in zip(process, (first, rng.randint(2, 6)))])


def resumes_by_itself(form):
    """Whether the same command, given again, goes on where it was, so that no work is redone by the script's fault."""
    return form.loop in ESTIMATORS or (
        form.restores
        and form.end in ("max_steps", "hook", "restored", "input")
        and not {"plateau", "best"} & set(form.state)  # Both keep the best score in Python alone.
    )


def must_finish(form):
    """Why this form has to finish, or "" if a stop that names the cause and a remedy will do."""
    reasons = [_why_survivable(form, fault) for fault in form.faults] or ["what stock finishes, the library finishes"]
    return " and ".join(sorted(set(reasons))) if all(reasons) else ""


def _why_survivable(form, fault):
    if fault.kind in DATA_FAULTS:
        return _why_skippable(form, fault)
    if fault.kind == "disk":
        return "a failed save is retried"
    if fault.kind == "sigterm" and not resumes_by_itself(form):
        return "SIGTERM ends any run with 143"
    if form.loop in ESTIMATORS + ("slim",):
        return "Estimator and Slim resume"
    if fault.kind == "lost":
        # Only a monitored session can be replaced, and what Python has fed or assigned does not roll back with it.
        untouched = form.input not in ("feed", "fetched") and not {"decay", "plateau", "loaded"} & set(form.state)
        rolls_back = form.loop == "monitored" and form.end in ("hook", "input") and untouched
        return "a loop that the global step or the input ends rolls back" if rolls_back else ""
    return "a loop that goes on from its restored step resumes" if resumes_by_itself(form) else ""


def _why_skippable(form, fault):
    if fault.file == "test":
        return ""  # Predictions go with their names by position.
    if form.input in ("feed", "fetched") and form.fixed_batch and fault.kind not in RECORD_FAULTS:
        return ""  # The placeholder takes no shorter batch.
    if form.labels == "inside":
        return "a bad example of a single input is left out"
    if form.labels == "second" and form.input == "dataset":
        return "a zipped pair is left out whole"
    return ""
