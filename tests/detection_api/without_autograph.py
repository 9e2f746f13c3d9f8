"""Runs a module with AutoGraph off. It spends a third of a run of ``model_main.py`` on code that does not need it."""

import runpy
import sys

import tensorflow as tf

if __name__ == "__main__":
    del sys.argv[0]
    tf.autograph.experimental.do_not_convert(runpy.run_module)(sys.argv[0], run_name="__main__", alter_sys=True)
