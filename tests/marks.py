"""``pytest.ini`` says what the marks mean."""

import pytest


def thorough(*values, **options):
    """One variant of a test that is left to CI."""
    return pytest.param(*values, marks=pytest.mark.thorough, **options)


def thorough_among(variants, *slow):
    return [thorough(variant) if variant in slow else variant for variant in variants]


def thorough_except(variants, *everywhere):
    return [variant if variant in everywhere else thorough(variant) for variant in variants]
