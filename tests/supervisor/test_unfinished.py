"""A command that was cut short, and is given again, ends where it would have ended."""

import base64
import json
import pickle
import signal

import pytest

from tests.supervisor.support import until

pytestmark = [pytest.mark.no_tensorflow, pytest.mark.posix]

EPOCHS = """
    import collections
    for epoch in range(3):
        if epoch == 1 and first_time("cut"):
            link.begin_training("model", 4, 4, None)
            save(6)
            note("waiting")
            wait_for("nothing")
        train(4)
        print(link.journaled("model", "evaluate", lambda: collections.OrderedDict(step=saved_step()))["step"])
"""


def cut_short(bench, source=EPOCHS, number=signal.SIGTERM):
    bench.write(source)
    process = bench.start()
    until(lambda: bench.notes and stored(bench).exists() and "ckpt-6" in stored(bench).read_text())
    process.send_signal(number)
    assert bench.finish(process).code != 0


def stored(bench):
    return bench.path / "model" / "resilient" / "unfinished.jsonl"


def again(bench, *options, **keywords):
    return bench.finish(bench.start(*options, **keywords))[:2]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_the_completed_calls_are_skipped_and_give_what_they_gave(bench, name):
    cut_short(bench, number=getattr(signal, name))
    with stored(bench).open("a") as file:
        file.write('{"kind": "ca')
    assert again(bench) == (0, "4\n8\n12\n")
    assert not stored(bench).exists()
    assert again(bench) == (0, "16\n20\n24\n")


def test_a_call_that_an_error_has_ended_runs_to_its_own_end(bench):
    source = """
        if first_time():
            link.enter("model", "chief-0")
            link.begin_training("model", 0, 10, None)
            save(6)
            raise ValueError("a fault of the data")
        train(10)
        print(saved_step())
    """
    assert bench.run(source).code == 1
    assert again(bench) == (0, "10\n")


def test_a_script_that_fails_after_its_training_trains_again(bench):
    assert bench.run("train(4)\nprint(saved_step())\nsys.exit(3)")[:2] == (3, "4\n")
    assert again(bench) == (3, "8\n")


def test_other_arguments_another_text_or_the_users_word_make_it_a_new_run(bench):
    cut_short(bench)
    text = stored(bench).read_text()
    assert again(bench, script=("script.py", "--epochs=3")) == (0, "10\n14\n18\n")
    stored(bench).write_text(text)
    assert again(bench, "--script-resumes") == (0, "22\n26\n30\n")
    stored(bench).write_text(text)
    assert bench.run(EPOCHS + "    pass")[:2] == (0, "34\n38\n42\n")


def test_a_user_who_has_gone_back_to_an_older_checkpoint_is_obeyed(bench):
    cut_short(bench)
    (bench.path / "model" / "ckpt-6").rename(bench.path / "model" / "ckpt-2")
    assert again(bench) == (0, "6\n10\n14\n")


def test_a_refusal_says_how_to_begin_a_new_run(bench):
    cut_short(bench, EPOCHS.replace("train(4)", "train(5 if os.path.exists('cut') else 4)"))
    result = bench.finish(bench.start())
    assert result.code == 1 and "delete {}".format(stored(bench)) in result.err
    stored(bench).unlink()
    assert again(bench) == (0, "11\n16\n21\n")


def test_a_stored_result_that_would_run_code_is_not_loaded(bench):
    class Call:
        def __reduce__(self):
            return open, ("has-run", "w")

    cut_short(bench)
    messages = list(map(json.loads, stored(bench).read_text().splitlines()))
    results = [message for message in messages if message.get("kind") == "result"]
    for message in results:
        message["value"] = base64.b64encode(pickle.dumps(Call(), 3)).decode()
    stored(bench).write_text("".join(json.dumps(message) + "\n" for message in messages))
    assert results and again(bench)[0] == 0
    assert not (bench.path / "has-run").exists()
