"""A share of the random pipelines, and the table of ops against the runtime."""

import pytest

from resilient_train._input.dataset_ops import OPS
from resilient_train._tf import function_defs
from resilient_train._tf.dataset_graph import kind_of
from tests.input.random_pipelines import mismatch
from tests.marks import thorough_except

#: On TensorFlow 1.12: a window, and a seeded draw in a function of several tensors.
FINDINGS = [1002, 1013]


@pytest.mark.parametrize("seed", thorough_except([*range(8), *FINDINGS], 0, 4, 5))
def test_the_output_is_stocks_without_the_bad_examples(tmp_path, seed):
    assert mismatch(seed, tmp_path) == ""


def test_each_dataset_op_of_this_runtime_has_a_row():
    kinds = set(filter(None, map(kind_of, function_defs.op_names())))
    assert "Map" in kinds
    assert sorted(kinds - set(OPS)) == []
