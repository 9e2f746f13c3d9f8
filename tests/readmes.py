"""Finds the commands in a README, so that tests can run them as they are typed."""

import re


def commands(path, heading):
    """The lines of the shell blocks in one section."""
    section = re.search(r"^## {}\n(.*?)(?=^## |\Z)".format(re.escape(heading)), path.read_text(), re.M | re.S).group(1)
    blocks = re.findall(r"^```sh\n(.*?)^```", section, re.M | re.S)
    return [line for block in blocks for line in block.replace("\\\n", "").splitlines()]
