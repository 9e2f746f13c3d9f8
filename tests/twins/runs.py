"""Runs a form's script under the supervisor, and its twin on stock."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.twins import data, forms, scripts, stock, verdicts

TIMEOUT_SECS = float(os.environ.get("RT_TWIN_TIMEOUT_SECS", 90))


def verdict_of(form, folder, server):
    """Leaves the script, the data and the output of both runs in ``folder``."""
    twin = run_twin(form, folder / "twin", server)
    if twin.result is None:
        return verdicts.Verdict(verdicts.BROKEN, "the twin failed: " + twin.output.strip()[-200:].replace("\n", " "))
    return verdicts.judge(form, run_protected(form, folder / "protected", server), twin)


def run_twin(form, folder, server):
    _lay_out(form, folder, faulty=False)
    return _outcome(form, folder, server, 0, server.run(folder))


def run_protected(form, folder, server):
    _lay_out(form, folder, faulty=True)
    faults = [fault[:2] for fault in form.process_faults]
    in_hook = form.loop == "keras" or (form.loop in forms.ESTIMATORS and sum(at for _, at in faults) % 2 == 0)
    plan = {"faults": faults, "lost_in_hook": in_hook, "pause_secs": 1.1 if form.loop == "slim" else 0}
    (folder / "faults.json").write_text(json.dumps(plan))
    code, output = _supervise(form, folder)
    if code in verdicts.TERMINATED and (folder / "fired-sigterm").exists() and forms.resumes_by_itself(form):
        code, more = _supervise(form, folder)
        output += "\n=== The same command again ===\n" + more
    (folder / "output.txt").write_bytes(output.encode())
    return _outcome(form, folder, server, code, output)


def _lay_out(form, folder, faulty):
    folder.mkdir(parents=True)
    (folder / "train.py").write_text(scripts.script(form))
    shutil.copy(str(Path(__file__).with_name("faults.py")), str(folder))
    data.write(form, folder, faulty)


def _supervise(form, folder):
    """The exit code, which is None after a hang, and the output."""
    backoff_secs = 0.2 if form.has("disk") else 0  # With no wait, all attempts would be spent while the disk is full.
    process = subprocess.Popen(
        [sys.executable, "-m", "resilient_train", "run", "--backoff-secs={}".format(backoff_secs), "train.py"],
        cwd=str(folder),
        env=stock.environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    (folder / "supervisor.pid").write_text(str(process.pid))
    try:
        output, _ = process.communicate(timeout=TIMEOUT_SECS)
        return process.returncode, output.decode(errors="replace")
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        return None, process.communicate(timeout=30)[0].decode(errors="replace")
    finally:
        process.kill()


def _outcome(form, folder, server, code, output):
    results = re.findall(r"RESULT (\{.*\})", output)
    return verdicts.Outcome(
        code,
        output,
        json.loads(results[-1]) if results else None,
        best_step=server.best_step(folder) if "best" in form.state else None,
        fired=tuple(fault.kind for fault in form.process_faults if (folder / ("fired-" + fault.kind)).exists()),
    )
