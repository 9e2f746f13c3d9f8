import pickle

import pytest

import resilient_train as rt


@pytest.mark.parametrize(
    "settings, error, message",
    [
        ({"max_bad_fraction": 5}, ValueError, "max_bad_fraction must be a number from 0 to 1, not 5"),
        ({"backoff_secs": float("nan")}, ValueError, "backoff_secs"),
        ({"max_attempts": 0}, ValueError, "from 1 up"),
        ({"max_attempts": 2.5}, TypeError, "whole number"),
        ({"max_attempts": True}, TypeError, "whole number"),
        ({"max_attempts": None}, TypeError, "whole number"),
        ({"strict_eval": "no"}, TypeError, "True or False"),
        ({"min_image_size": 0}, ValueError, "from 1 up"),
        ({"mask_key": 1}, TypeError, "mask_key must be a string, not 1"),
        ({"image_key": ""}, ValueError, "must not be empty"),
        ({"max_atempts": 3}, TypeError, "Did you mean max_attempts"),
        ({"on_event": 3}, TypeError, "function"),
    ],
)
def test_a_wrong_setting_is_refused_when_the_policy_is_made(settings, error, message):
    with pytest.raises(error, match=message):
        rt.Policy(**settings)


def test_a_policy_is_a_value():
    policy = rt.Policy(max_attempts=3)
    with pytest.raises(AttributeError, match="replace"):
        policy.max_attempts = 4
    assert policy.replace(max_attempts=5) == rt.Policy() != policy
    assert pickle.loads(pickle.dumps(policy)) == policy
    assert repr(policy) == "Policy(max_attempts=3)"
