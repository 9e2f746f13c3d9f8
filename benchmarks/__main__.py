import argparse
import os
import tempfile

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def main():
    from benchmarks import inputs, resuming, runs, skips, steps
    from resilient_train._tf import VERSION

    works = {work.__name__: work for module in (inputs, runs, resuming, steps, skips) for work in module.WORKS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("works", nargs="*", metavar="WORK", help="Of {}. The default is all.".format(", ".join(works)))
    parser.add_argument("--rounds", type=int, default=21, help="How often each side is measured.")
    options = parser.parse_args()
    for name in set(options.works) - set(works):
        parser.error("there is no work named " + name)
    print(
        "TensorFlow {}.{}, {} cores. Medians of {} rounds, with the range.".format(
            *VERSION, os.cpu_count(), options.rounds
        )
    )
    with tempfile.TemporaryDirectory() as home:
        for name in options.works or works:
            works[name](home, options.rounds)


main()
