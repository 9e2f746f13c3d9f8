"""Prints, as JSON, how each test of a module ends on stock and under protection. Each gets a process of its own.

python -m tests.suites.outcomes MODULE
"""

import contextlib
import importlib
import inspect
import json
import os
import re
import signal
import sys
import tempfile
import unittest

import resilient_train as rt

TIMEOUT_SECS = 120
_NAMES_A_HOST = r"://|localhost|create_local_(server|cluster)|portpicker"


def cases_in(suite):
    for each in suite:
        yield from cases_in(each) if isinstance(each, unittest.TestSuite) else [each]


def outcome_of(case, protection):
    """The fork comes before any session, so no thread of TensorFlow's is lost."""
    with tempfile.TemporaryDirectory() as home:
        pid = os.fork()
        if not pid:
            os.chdir(home)
            os.environ["TEST_TMPDIR"] = tempfile.tempdir = home
            os.dup2(2, 1)
            signal.alarm(TIMEOUT_SECS)
            try:
                with protection():
                    result = unittest.TextTestRunner(verbosity=0).run(unittest.TestSuite([case]))
                os._exit(0 if result.wasSuccessful() else 1)
            finally:
                os._exit(2)
        status = os.waitpid(pid, 0)[1]
    return {0: "passes", signal.SIGALRM: "hangs"}.get(status, "fails")


def main(name):
    import tensorflow.compat.v1 as tf
    from absl import flags

    tf.disable_v2_behavior()
    module, found = importlib.import_module(name), {}
    flags.FLAGS([name])
    for case in cases_in(unittest.defaultTestLoader.loadTestsFromModule(module)):
        method = case.id().split(" ")[0].rpartition(".")[2]
        source = inspect.getsource(getattr(case, method)) if method.startswith("test") else ""
        if method != "test_session" and not re.search(_NAMES_A_HOST, source):
            stock = outcome_of(case, contextlib.ExitStack)
            found[case.id()[len(name) + 1 :]] = [stock, outcome_of(case, rt.protect) if stock == "passes" else stock]
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
