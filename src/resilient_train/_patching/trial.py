"""Builds an input in a graph of its own, which is never run, to learn of a fault before the run meets it."""

import contextlib
import os
import random
from typing import Any, Callable, Iterator, List, Optional

import numpy as np

from resilient_train._errors import EvaluationError
from resilient_train._files import is_url, join
from resilient_train._input.context import GraphInputs
from resilient_train._ledger import Ledger
from resilient_train._patching import inputs
from resilient_train._patching.sessions import SESSIONS
from resilient_train._policy import Policy
from resilient_train._text import describe_error, listed, printable
from resilient_train._tf import estimators, tf
from resilient_train._tf.input_graphs import InputGraph
from resilient_train._user_files import file_system

#: Of a longer list, evenly spaced files are looked for.
_LOCAL_FILES, _REMOTE_FILES = 2000, 20


@contextlib.contextmanager
def _no_trace() -> Iterator[Any]:
    """The run's random draws stay as they would have been."""
    states = random.getstate(), np.random.get_state()
    try:
        with inputs.guarding(None), SESSIONS.active(None), tf.Graph().as_default() as graph:
            GraphInputs.of_graph(Policy(guard_input=False))
            tf.train.create_global_step()
            yield graph
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _built(build: Callable[[], object], missing: List[str]) -> Optional[InputGraph]:
    """Adds to ``missing`` what it would fail on. Any other error is left to the real call."""
    try:
        with _no_trace() as graph:
            build()
            found = InputGraph(graph)
        missing += _absent(found.files()) + [each for each in found.patterns() if not tf.gfile.Glob(each)]
        return found
    except (FileNotFoundError, NotADirectoryError, tf.errors.NotFoundError) as error:
        missing.append(str(getattr(error, "filename", None) or describe_error(error, 300)))
    except Exception:
        return None
    return None


def _absent(paths: List[str]) -> List[str]:
    limit = _REMOTE_FILES if any(map(is_url, paths)) else _LOCAL_FILES
    return [path for path in paths[:: 1 + len(paths) // limit] if not file_system(path).exists(path)]


def input_graph(estimator: Any, input_fn: Any, mode: str) -> Optional[InputGraph]:
    return _built(lambda: estimators.build_input(estimator, input_fn, mode), [])


def check_ends(found: Optional[InputGraph], has_hooks: bool, ledger: Callable[[], Ledger]) -> None:
    """For an evaluation without a number of steps."""
    reason = found.why_endless() if found else ""
    if not (found and reason):
        return
    message = "The input of the evaluation is endless ({}) and steps is None, so the evaluation never ends{}. {}"
    remedy = "Let the input go through the data once, or give steps."
    if not (has_hooks or found.runs_python):
        raise EvaluationError(message.format(reason, "", remedy))
    ledger().warn_once(message.format(reason, " unless a hook or a py_func ends it", remedy))


def check_evaluation(estimator: Any, spec: Any, ledger: Callable[[], Ledger]) -> None:
    """Before ``train_and_evaluate`` trains. A file may be meant to appear meanwhile, so that is only a warning."""
    missing: List[str] = []
    found = _built(lambda: estimators.build_input(estimator, spec.input_fn, "eval"), missing)
    _warn_of(missing, "The evaluation", ledger)
    if spec.steps is None:  # Whether the model brings a hook that ends it is known only then, but that is rare.
        check_ends(found, bool(spec.hooks), ledger)
    for exporter in spec.exporters:
        serving_input_fn, assets = estimators.export_inputs(exporter)
        missing, subject = _absent(assets), "The exporter " + printable(repr(exporter.name))
        if serving_input_fn:
            _built(serving_input_fn, missing)
        _warn_of(missing, subject, ledger)
        base = join(os.fsdecode(estimator.model_dir), "export")
        for path in filter(os.path.lexists, (base, join(base, exporter.name))):
            if not os.path.isdir(path):
                message = "{} is going to fail: it writes into {}, which is no directory. Remove or rename that."
                ledger().warn_once(message.format(subject, printable(path)))


def _warn_of(missing: List[str], subject: str, ledger: Callable[[], Ledger]) -> None:
    if missing:
        ledger().warn_once(
            "{} is going to fail on what is missing: {}. Training goes on until then. Correct the path, or put it "
            "there meanwhile.".format(subject, listed(missing))
        )
