"""A share of the random scripts, and the generator and the comparison themselves.

RT_TWIN_SEEDS=FIRST:LAST chooses other seeds. To debug one: python -m tests.twins 7:8 --keep DIR
"""

import os

import numpy as np
import pytest

from tests.twins import data, forms, runs, scripts, stock
from tests.twins.forms import EXAMPLES, Fault, Form
from tests.twins.verdicts import BROKEN, GAVE_UP, RIGHT, STOPPED, WRONG, Outcome, judge

SEEDS = range(*map(int, os.environ.get("RT_TWIN_SEEDS", "0:12").split(":")))
FORMS = [forms.draw(seed) for seed in range(300)]

HEALTHY = Form("raw", "restored", "dataset", state=("best", "loaded", "predictions", "two_optimizers"))
BAD_LABEL = HEALTHY._replace(faults=(Fault("label", 5, "train"),))
BY_POSITION = BAD_LABEL._replace(labels="position")
KILLED = HEALTHY._replace(faults=(Fault("kill", 20),))
SAVES = "Saved the best model at step 8\nSaved the best model at step 16\n"
REFUSAL = "resilient_train._errors.PairingError: train.record, record 5 is bad.\nPut the labels in the records.\n"


@pytest.fixture(scope="module")
def server():
    server = stock.Stock()
    yield server
    server.close()


@pytest.mark.thorough
@pytest.mark.posix
@pytest.mark.parametrize("seed", SEEDS)
def test_a_script_ends_as_its_twin_or_stops_and_says_why(tmp_path, server, seed):
    form = forms.draw(seed)
    verdict = runs.verdict_of(form, tmp_path, server)
    assert verdict.end in (RIGHT, STOPPED), "{}: {}. See {}".format(form, verdict.reason, tmp_path)


@pytest.mark.thorough
@pytest.mark.posix
@pytest.mark.parametrize("kind", forms.DATA_FAULTS)
def test_stock_does_not_survive_a_bad_example(tmp_path, server, kind):
    form = Form("raw", "zero", "dataset", faults=(Fault(kind, 5, "train"),))
    data.write(form, tmp_path, faulty=True)
    (tmp_path / "train.py").write_text(scripts.script(form))
    (tmp_path / "faults.py").write_text("def before_step(): pass")
    signs = {"damaged": "DataLossError", "unparsable": "Could not parse", "label": "label value of -1", "nan": "NaN"}
    assert signs[kind] in server.run(tmp_path)


def outcome(form, examples=256, **changes):
    """A run of 32 steps on the first so many good examples."""
    good = [example for example in range(EXAMPLES) if example not in form.bad_examples("train")]
    seen = np.bincount(np.resize(good, examples), minlength=EXAMPLES).tolist()
    result = {"global_step": 32, "seen": seen, "rate_sum": 3.2, "prior": 0.5, "weights": [[1.0, 2.0]]}
    result.update(embedding=[1.0, 2.0], outputs={"a.jpg": 0.0, "b.jpg": 0.5})
    result.update(changes)
    result.setdefault("label_sums", [count * data.label_of(i) for i, count in enumerate(result["seen"])])
    return Outcome(0, SAVES, result, best_step=16, fired=tuple(fault.kind for fault in form.process_faults))


def moved(form, source, target):
    """The twin's counts, with one moved to another example."""
    seen = outcome(form).result["seen"]
    seen[source] -= 1
    seen[target] += 1
    return seen


@pytest.mark.no_tensorflow
class TestForms:
    def test_300_seeds_reach_every_form_of_every_axis(self):
        loops = {(loop, end) for loop, ends in forms.ENDS.items() for end in ends}
        assert {(form.loop, form.end) for form in FORMS} == loops
        assert {form.input for form in FORMS} == set(forms.INPUTS)
        assert {form.labels for form in FORMS} == set(forms.LABELS)
        assert {form.shuffle for form in FORMS} == set(forms.SHUFFLES)
        assert {state for form in FORMS for state in form.state} == set(forms.STATES)
        assert {form.fixed_batch for form in FORMS} == {form.restores for form in FORMS} == {False, True}
        faults = [fault for form in FORMS for fault in form.faults]
        assert {fault.kind for fault in faults} == set(forms.DATA_FAULTS + forms.PROCESS_FAULTS)
        assert {fault.file for fault in faults} == {"", "train", "test"}
        assert {len(form.faults) for form in FORMS} == {0, 1, 2}

    def test_each_script_compiles_and_stands_alone(self):
        for form in FORMS:
            text = scripts.script(form)
            compile(text, str(form), "exec")
            assert "resilient" not in text

    def test_most_faulty_forms_have_to_finish_but_not_all(self):
        faulty = [form for form in FORMS if form.faults]
        assert 0.6 < np.mean([bool(forms.must_finish(form)) for form in faulty]) < 0.9


@pytest.mark.no_tensorflow
class TestComparison:
    @pytest.mark.parametrize("form", [HEALTHY, BAD_LABEL, KILLED], ids=str)
    def test_the_twins_result_is_right(self, form):
        assert judge(form, outcome(form), outcome(form)).end == RIGHT

    @pytest.mark.parametrize("form", [HEALTHY, BAD_LABEL, KILLED], ids=str)
    @pytest.mark.parametrize(
        "changes",
        [
            {"global_step": 31},
            {"rate_sum": 3.3},
            {"prior": 0.51},
            {"examples": 257},
            {"examples": 248},
            {"label_sums": [1] * EXAMPLES},
            {"embedding": [0.0, 0.0]},
            {"weights": [[float("nan"), 2.0]]},
            {"weights": [[0.0, 0.0]]},
            {"outputs": {"a.jpg": 0.5}},
        ],
        ids=lambda changes: next(iter(changes)),
    )
    def test_a_doctored_result_is_wrong(self, form, changes):
        assert judge(form, outcome(form, **changes), outcome(form)).end == WRONG

    def test_only_a_bad_example_excuses_shorter_batches(self):
        assert judge(BAD_LABEL, outcome(BAD_LABEL, 252), outcome(BAD_LABEL)).end == RIGHT
        assert judge(KILLED, outcome(KILLED, 252), outcome(KILLED)).end == WRONG

    @pytest.mark.parametrize("source, target", [(10, 70), (10, 11), (43, 5)])
    def test_an_example_in_anothers_place_is_wrong(self, source, target):
        run = outcome(BAD_LABEL, seen=moved(BAD_LABEL, source, target))
        assert judge(BAD_LABEL, run, outcome(BAD_LABEL)).end == WRONG

    @pytest.mark.parametrize("target, end", [(70, RIGHT), (11, WRONG)])
    def test_a_shuffle_may_change_only_who_is_in_the_last_pass(self, target, end):
        form = HEALTHY._replace(shuffle="unseeded")
        assert judge(form, outcome(form, seen=moved(form, 10, target)), outcome(form)).end == end

    @pytest.mark.parametrize("code", [0, 1, 143])
    @pytest.mark.parametrize("step", [None, 8, 20])
    def test_a_replaced_best_model_is_wrong_at_any_exit(self, code, step):
        assert judge(KILLED, outcome(KILLED)._replace(code=code, best_step=step), outcome(KILLED)).end == WRONG

    def test_a_fault_that_never_fired_proves_nothing(self):
        assert judge(KILLED, outcome(KILLED)._replace(fired=()), outcome(KILLED)).end == BROKEN

    @pytest.mark.parametrize(
        "form, code, output, end",
        [
            (BY_POSITION, 1, REFUSAL, STOPPED),
            (BAD_LABEL, 1, REFUSAL, GAVE_UP),
            (BY_POSITION, None, REFUSAL, GAVE_UP),
            (BY_POSITION, 1, REFUSAL.splitlines()[0], GAVE_UP),
            (BY_POSITION, 1, "ERROR:resilient_train: Stopped. Use a lower rate.", GAVE_UP),
            (BY_POSITION, 1, "tensorflow.DataLossError: train.record is bad. Use another.", GAVE_UP),
            (BY_POSITION, 1, "INFO:resilient_train: train.record has no guard. Give --flag.", GAVE_UP),
        ],
    )
    def test_a_stop_must_be_allowed_and_name_a_cause_and_a_remedy(self, form, code, output, end):
        assert judge(form, Outcome(code, output, None), outcome(form)).end == end
