import os
import re

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")

#: The slow tests that owe least to the runtime, or that vary a test which runs on every runtime.
THOROUGH = [
    r"check/test_(agreement|detection|model_dirs|report)",
    r"integrations/test_annotations",
    r"records/.*(past_4_gib|large_records_behind)",
    r"supervisor/test_tensorflow.*(sigterm|loop_of_train_calls)",
    r"test_declared_sizes.*(structure|lists_the_parts|warned|as_well)",
    r"test_dhsegment_example",
    r"test_docs.*examples_run",
    r"training/test_budget.*(-300|no_tfrecord|blamed|too_large)",
    r"training/test_conformance.*(supervised|-(train_and_evaluate|protect Estimator|protect Slim)\])",
    r"training/test_conformance.*\[(?!lost_session|faults_in_a_queue|bad_example).*-(slim|protect Monitored)",
    r"training/test_pipelines.*are_lost\[(map\]|two maps|interleave|padded|cache|autotune)",
    r"training/test_pipelines.*keeps_its_order\[(?!parallel reads|shuffle)",
    r"training/test_resume.*(monitored|garbled|anew|slim|bounded)",
    r"training/test_mirrored",
    r"training/test_(non_finite|saves).*(monitored|infinite loss|before a save|-False)",
    r"training/test_signals.*(monitored|hook|ctrl_c|twice|\[estimator)",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if re.match("tests/({})".format("|".join(THOROUGH)), item.nodeid) and not item.get_closest_marker(
            "no_tensorflow"
        ):
            item.add_marker("thorough")
