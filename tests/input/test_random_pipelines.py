"""A share of the random pipelines, and the table of ops against the runtime."""

import pytest

from resilient_train._input.dataset_ops import OPS
from resilient_train._tf import VERSION, function_defs
from resilient_train._tf.dataset_graph import kind_of
from tests.input import random_recoveries
from tests.input.random_pipelines import REFUSED, RIGHT, end_of
from tests.marks import thorough_except

PLAIN = {"count": 30, "source": "slices", "bad": [], "damaged": [], "extra": "none", "iterator": "one_shot"}
#: Each has been wrong on some release.
FINDINGS = {
    "window": {"bad": [7], "steps": [("flat_map", 2), ("window", 5), ("concatenate", 2), ("skip", 3)]},
    "sparse_rows_in_unbatch": {"extra": "sparse", "bad": [7], "steps": [("rebatch", 3)]},
    "sparse_rows_in_shard": {"extra": "sparse", "bad": [7], "steps": [("shard", 2), ("cache", 2), ("shard", 3)]},
    "draw_in_a_function_of_several_tensors": {"source": "generator", "steps": [("draw", 2), ("shard", 2)]},
    "draws_after_a_second_initialisation": {"iterator": "reinitializable", "steps": [("filter", 2), ("draw", 3)]},
}
#: A refusal will not do for these.
FINISHED = {
    "sliding_windows": {"bad": [7], "steps": [("window", 4)]},
    "windows": {"bad": [7, 29], "steps": [("whole_windows", 4)]},
    "a_batch_that_is_merged": {"bad": [7], "steps": [("groups", 3)], "ending": "none"},
    "groups_before_a_split": {"bad": [2, 3, 13], "steps": [("groups", 2), ("shard", 2)], "ending": "none"},
    "a_split_below_a_cache": {"bad": [2, 7], "steps": [("cache", 2), ("skip", 4), ("shard", 2), ("repeat", 2)]},
    "a_partner_below_a_cache": {"bad": [7], "steps": [("cache", 2), ("enumerate", 2), ("repeat", 2), ("shuffle", 5)]},
    "groups_below_a_cache": {"bad": [7], "steps": [("cache", 2), ("groups", 3)]},
    "a_split_before_ignore_errors": {"bad": [7], "steps": [("cache", 2), ("shard", 2), ("ignore_errors", 2)]},
    "epochs_of_two_readers": {"bad": [7], "steps": [("shuffle", 3), ("self_zip", 2), ("epochs", 3)]},
    "two_readers_of_shared_epochs": {"iterator": "feedable", "steps": [("shuffle", 3), ("epochs", 2), ("self_zip", 2)]},
    "epochs_of_two_readers_that_share_seeds": {
        "bad": [7],
        "iterator": "initializable",
        "steps": [("shuffle", 3), ("self_zip", 2), ("epochs", 3)],
    },
    "epochs_of_two_readers_of_files": {"source": "listed", "count": 20, "steps": [("self_zip", 2), ("epochs", 2)]},
    "two_readers_of_epochs": {
        "source": "records",
        "bad": [7],
        "steps": [("shuffle", 3), ("epochs", 3), ("self_zip", 2)],
    },
    "epochs_of_a_repeated_shuffle": {"bad": [7], "steps": [("shuffle", 3), ("repeat", 2), ("epochs", 3)]},
    "a_saved_iterator_with_a_selector": {
        "bad": [7],
        "is_saved": True,
        "iterator": "initializable",
        "steps": [("shuffle", 3), ("two_repeats", 2), ("sample", 3)],
    },
    "epochs_of_a_cache": {"bad": [7], "steps": [("cache", 2), ("epochs", 2)]},
    "epochs_of_a_seeded_shuffle": {"bad": [7], "steps": [("shuffle", 3), ("epochs", 3)]},
}
#: Each has ended the input early, or with TensorFlow's bare error.
REFUSALS = {
    "first_in_a_whole_batch": {"bad": [0], "steps": [("filter", 4), ("take", 3)], "extra": "ragged", "parallel": None},
    "in_a_dropped_window": {"bad": [5], "steps": [("filter", 9), ("whole_windows", 5)]},
    "before_a_parallel_op": {
        "bad": [6],
        "parallel": None,
        "ending": "none",
        "steps": [("interleave", 4), ("groups", 3), ("zip", 3), ("prefetch", 2)],
        "extra": "sparse",
    },
    "labels_after_an_unbatch": {"bad": [4], "steps": [("rebatch", 2)], "ending": "none", "labels": "fed"},
    "a_split_that_ignore_errors_would_move": {"bad": [4], "steps": [("filter", 5), ("take", 2), ("ignore_errors", 2)]},
    "csv_row": {"source": "csv", "bad": [4], "steps": [("filter", 4), ("skip", 4)]},
}


@pytest.mark.parametrize("seed", thorough_except(range(10), 0, 4, 5))
def test_the_output_is_stocks_without_the_bad_examples(tmp_path, seed):
    assert end_of(seed, tmp_path) in [(RIGHT, ""), (REFUSED, "")]


@pytest.mark.thorough
@pytest.mark.parametrize("name", FINDINGS)
def test_a_finding_stays_fixed(tmp_path, name):
    chosen = {"ending": "batch", "size": 3, **PLAIN, **FINDINGS[name]}
    assert end_of(0, tmp_path, **chosen) in [(RIGHT, ""), (REFUSED, "")]


@pytest.mark.parametrize("name", thorough_except(FINISHED, "windows"))
def test_it_finishes(tmp_path, name):
    assert end_of(0, tmp_path, **{"ending": "batch", "size": 3, **PLAIN, **FINISHED[name]}) == (RIGHT, "")


@pytest.mark.thorough
@pytest.mark.skipif(VERSION < (1, 15), reason="It has no ragged rows, and skips no row of a CSV file.")
@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_reaches_the_script(tmp_path, name):
    assert end_of(0, tmp_path, **{"ending": "whole_batches", "size": 3, **PLAIN, **REFUSALS[name]}) == (REFUSED, "")


@pytest.mark.thorough
@pytest.mark.parametrize("seed", [17, 45, 102])
def test_a_loop_that_is_cut_short_has_each_example_once(tmp_path, seed):
    assert random_recoveries.end_of(seed, tmp_path) in [(RIGHT, ""), (REFUSED, "")]


def test_each_dataset_op_of_this_runtime_has_a_row():
    kinds = set(filter(None, map(kind_of, function_defs.op_names())))
    assert "Map" in kinds
    assert sorted(kinds - set(OPS)) == []
