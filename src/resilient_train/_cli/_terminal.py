"""What ``check``, ``repair`` and ``report`` share: their progress bar and their way to print."""

import argparse
import contextlib
import errno
import functools
import json
import logging
import os
import sys
import warnings
from typing import Any, Callable, Iterable, Iterator, TextIO

from resilient_train._check.settings import Progress, no_progress
from resilient_train._errors import TensorFlowMissingError, UsageError
from resilient_train._shell import command_line as command_line
from resilient_train._text import printable

JSON_VERSION = 1
_LOG_LEVEL, _QUIET = "TF_CPP_MIN_LOG_LEVEL", "3"
_STDERR = 2
_MISUSE, _INTERRUPTED = 2, 130

Main = Callable[[argparse.Namespace], int]


def at_least_one(text: str) -> int:
    if not (text.isdecimal() and int(text) >= 1):
        raise argparse.ArgumentTypeError("{} is no whole number of 1 or more".format(printable(text)))
    return int(text)


def command(main: Main) -> Main:
    """Keeps TensorFlow's chatter off the terminal, and gives misuse its own exit status."""

    @functools.wraps(main)
    def run(options: argparse.Namespace) -> int:
        os.environ.setdefault(_LOG_LEVEL, _QUIET)
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # TensorFlow 1 opens every GPU, whatever a session asks for.
        logging.disable(logging.WARNING)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return main(options)
        except (UsageError, TensorFlowMissingError, OSError) as error:
            hint = " Record files can be checked without it, with --framing-only." * isinstance(error, ImportError)
            message = printable(str(error), keep_newlines=True)
            print("resilient-train {}: {}{}".format(options.command, message, hint), file=sys.stderr)
            return _MISUSE
        except KeyboardInterrupt:
            return _INTERRUPTED
        finally:
            logging.disable(logging.NOTSET)

    return run


@contextlib.contextmanager
def working() -> Iterator[Progress]:
    """Gives a progress bar on a terminal. Meanwhile it drops what the image decoders print, which names no file."""
    with open(os.dup(_STDERR), "w", errors="backslashreplace") as stderr, open(os.devnull, "w") as nowhere:
        if os.environ.get(_LOG_LEVEL) == _QUIET:
            os.dup2(nowhere.fileno(), _STDERR)
        try:
            with contextlib.redirect_stderr(stderr):  # The log's errors still show.
                yield functools.partial(_bar, stderr) if stderr.isatty() else no_progress
        finally:
            os.dup2(stderr.fileno(), _STDERR)


@contextlib.contextmanager
def _bar(terminal: TextIO, title: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    import tqdm

    title, is_bytes = printable(title, 40), unit == "B"
    with tqdm.tqdm(
        desc=title, total=total, unit=unit, unit_scale=is_bytes, leave=False, file=terminal, dynamic_ncols=True
    ) as bar:
        yield bar.update


def show(lines: Iterable[str]) -> None:
    """Escapes, line by line, what is not text or what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "ascii"
    try:
        for line in lines:
            print(printable(line, limit=sys.maxsize).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:  # As after "| head". The exit status still tells the result.
        if error.errno != errno.EPIPE and (os.name, error.errno) != ("nt", errno.EINVAL):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def show_json(**fields: Any) -> None:
    show(json.dumps(dict(version=JSON_VERSION, **fields), indent=2, allow_nan=False).split("\n"))
