import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")

#: Each of these folders needs a tox environment of its own, so it runs only when the command line names it.
collect_ignore = ["gpu", "ranks", "suites", "windows"]
