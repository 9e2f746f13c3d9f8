import random

import pytest

import resilient_train as rt
from resilient_train._diagnosis import Phase
from resilient_train._retry import Retrier


def failing(times, error=TimeoutError):
    calls = []

    def action():
        calls.append(None)
        if len(calls) <= times:
            raise error("attempt {}".format(len(calls)))
        return len(calls)

    return action


def retrier(waits, **settings):
    return Retrier(rt.Policy(**settings), lambda attempt: None, waits.append)


def test_backoff_doubles_up_to_its_cap_and_leaves_the_global_generator_alone():
    waits, state = [], random.getstate()
    assert retrier(waits, max_attempts=9).call(failing(8), Phase.READ) == 9
    for wait, full in zip(waits, [1, 2, 4, 8, 16, 32, 60, 60]):
        assert 0.75 * full <= wait <= full
    assert len(waits) == 8 and waits[-1] != waits[-2]
    assert random.getstate() == state


def test_attempts_are_bounded_and_the_last_error_is_the_cause():
    waits = []
    with pytest.raises(rt.RetriesExhaustedError, match="Gave up reading x after 5 attempts") as caught:
        retrier(waits).call(failing(99), Phase.READ, "reading x")
    assert (str(caught.value.__cause__), len(waits)) == ("attempt 5", 4)


def test_attempts_count_across_calls_until_there_is_progress():
    loop = retrier([])
    loop.call(failing(3), Phase.READ)
    loop.reset_attempts()
    loop.call(failing(3), Phase.READ)
    with pytest.raises(rt.RetriesExhaustedError):
        loop.call(failing(2), Phase.READ)


def test_an_error_that_cannot_pass_comes_through_at_once():
    waits = []
    with pytest.raises(NameError, match="attempt 1"):
        retrier(waits).call(failing(1, NameError), Phase.STEP)
    assert waits == []
