"""Describes what programs can rely on: names, signatures, options, flags and JSON keys."""

import argparse
import contextlib
import importlib
import inspect
import io
import json

import resilient_train as rt
from resilient_train._cli import main

MODULES = ["", ".app", ".augment", ".data", ".hooks", ".slim"]
COMMANDS = ["run", "check", "repair", "report"]
_METHODS = {
    "Policy": ["replace"],
    "Report": ["of_kind", "summary"],
    "data.TFRecordReader": ["read", "read_up_to", "num_records_produced", "num_work_units_completed", "reset"],
}


def _parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def public_names():
    """For a function or a class, its parameters. For an exception, its public bases."""
    found = {}
    for suffix in MODULES:
        module = importlib.import_module("resilient_train" + suffix)
        for name in module.__all__:
            value, path = getattr(module, name), (suffix + "." + name).lstrip(".")
            if inspect.ismodule(value):
                found[path] = {}
            elif inspect.isclass(value) and issubclass(value, BaseException):
                found[path] = {"bases": sorted(base.__name__ for base in value.__mro__[1:])}
            else:
                found[path] = {"parameters": _parameters(value)}
            for method in _METHODS.get(path, []):
                found[path + "." + method] = {"parameters": _parameters(getattr(value, method))}
    found.update({"Report." + name: {} for name, value in vars(rt.Report).items() if inspect.isdatadescriptor(value)})
    return found


def policy_defaults():
    return {name: repr(value) for name, value in vars(rt.Policy()).items()}


def options():
    """For each option of each command, how many values it takes."""
    found = {}
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module("resilient_train._cli." + command).add_arguments(parser)
        for action in parser._actions:
            for name in action.option_strings or [action.dest]:
                found["{} {}".format(command, name)] = [action.nargs, sorted(action.choices or [])]
    return found


def absl_flags():
    from absl import flags

    rt.app.run  # noqa: B018 (the import defines the flags)
    return {name: repr(flags.FLAGS[name].default) for name in flags.FLAGS if name.startswith("resilient")}


def printed_json(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([*arguments, "--json"])
    return json.loads(output.getvalue())


def key_paths(value, path=""):
    """As in ".groups[].findings[].offset"."""
    if isinstance(value, dict):
        inner = [{path + "." + key} | key_paths(item, path + "." + key) for key, item in value.items()]
    else:
        inner = [key_paths(item, path + "[]") for item in value] if isinstance(value, list) else []
    return set().union(*inner)


def check_keys():
    """It runs in a copy of the release's folder."""
    return sorted(key_paths(printed_json("check", "train.record", "model")))
