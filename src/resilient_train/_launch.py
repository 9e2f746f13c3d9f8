"""The start of a supervised child: it runs the script as Python would, under ``protect()``."""

import builtins
import faulthandler
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types
from typing import Any

from resilient_train._ledger.log import Forwarding
from resilient_train._supervisor import console, idleness, link, stacks
from resilient_train._supervisor.channel import Channel
from resilient_train._supervisor.job import Job
from resilient_train._supervisor.supervised import SupervisedLink
from resilient_train._text import Wording
from resilient_train._user_files import file_system


def main(channel_directory: str) -> None:
    # Python has put the working directory first, unless it was told to put nothing there.
    extends_path = sys.path[:1] == [""]
    del sys.path[:extends_path]
    from resilient_train._patching import exits, looks
    from resilient_train._protect import protect

    channel = Channel(channel_directory)
    supervisor = SupervisedLink(channel, file_system)
    link.install(supervisor)
    if supervisor.has_console:
        console.write_unicode()
    faulthandler.enable()
    stacks.serve(channel)
    job = supervisor.job
    Forwarding.send, Wording.flag_prefix = supervisor.forward, job.flag_prefix
    idleness.serve(channel.heartbeat)
    newest = supervisor.newest_checkpoint
    arguments = job.arguments_in_relaunch(newest.prefix if newest else None) if supervisor.relaunched else job.arguments
    sys.argv = [job.target, *arguments]
    try:
        with protect(job.policy, model_dir=job.model_dir), looks.reported(supervisor.skips_calls):
            try:
                with exits.EXITS.active(supervisor.ended, all_threads=True):
                    _run_as_main(job, extends_path)
            except SystemExit as leaving:
                if leaving.code:
                    raise
            supervisor.check_complete()
    except BaseException as error:
        supervisor.failed(error)
        raise
    finally:
        supervisor.ended()


def _run_as_main(job: Job, extends_path: bool) -> None:
    """``runpy.run_path`` would take ``__main__`` away again, from under the script's threads and exit handlers."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    run_module: Any = vars(runpy)["_run_module_as_main"]  # What the interpreter itself calls for -m.
    path = os.path.join(os.getcwd(), job.target) if sys.version_info >= (3, 9) else job.target
    if job.is_module:
        sys.path[:0] = [os.getcwd() if sys.version_info >= (3, 7) else ""] * extends_path
        sys.argv[0] = "-m"
        run_module(job.target)
    elif pkgutil.get_importer(path) is not None:  # A directory or a zip file.
        sys.path.insert(0, path)
        run_module("__main__", alter_argv=False)
    else:
        sys.path[:0] = [os.path.dirname(os.path.realpath(path))] * extends_path
        if path.endswith(".pyc"):
            loader: Any = importlib.machinery.SourcelessFileLoader("__main__", path)
            code = loader.get_code("__main__")
        else:
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            code = compile(loader.get_data(path), path, "exec", dont_inherit=True)
        vars(module).update(__file__=path, __cached__=None, __loader__=loader)
        exec(code, vars(module))
