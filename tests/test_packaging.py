import configparser
import pathlib

import pytest

ROOT = pathlib.Path(__file__).parent.parent


def words(name, section, option):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(str(ROOT / name))
    return parser[section][option].split()


@pytest.mark.no_tensorflow
def test_the_lowest_declared_version_of_each_dependency_is_the_one_that_is_tested():
    declared = [
        requirement.replace(">=", "==") + ".0" for requirement in words("setup.cfg", "options", "install_requires")
    ]
    assert declared == words("tox.ini", "testenv:oldest-tf14", "deps")[1:]
