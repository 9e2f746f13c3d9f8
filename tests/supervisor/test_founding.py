"""Three of the founding failures. Each script fails under ``python``, and finishes under ``resilient-train run``."""

import signal
import sys

import pytest
from PIL import Image

from tests import damage
from tests.supervisor.support import script
from tests.support import all_but, example


def stock_and_supervised(bench, words, prepare=lambda path: None):
    """The results of both, which run side by side, each in a directory of its own."""
    (bench.path / "stock").mkdir()
    for path in (bench.path / "stock", bench.path):
        prepare(path)
    processes = bench.spawn([sys.executable, *words], cwd=str(bench.path / "stock")), bench.start(script=words)
    return [bench.finish(process) for process in processes]


def test_abort(bench):
    stock, supervised = stock_and_supervised(bench, [script("abort")])
    assert stock.code == -signal.SIGABRT and "[0" not in stock.out
    # On TensorFlow 1.13, importing contrib prints a notice first.
    assert (supervised.code, supervised.out.splitlines()[-1:]) == (0, [str(all_but(20))]), supervised.err
    (relaunch,) = bench.report().of_kind("relaunch")
    assert "SIGABRT" in relaunch.message and "Check failed" in relaunch.message
    assert (bench.report().outcome, bench.report().final_step) == ("finished", 10)


@pytest.mark.tf14
def test_padding(bench):
    def write_images(path):
        for number in range(30):
            Image.new("L", (40, 2 if number == 13 else 16), number).save(str(path / "{}.png".format(number)))
        (path / "images.csv").write_text("".join("{0}.png,{0}\n".format(number) for number in range(30)))

    stock, supervised = stock_and_supervised(bench, [script("padding")], write_images)
    assert stock[:2] == (1, "") and "paddings must be less than the dimension size" in stock.err
    assert supervised[:2] == (0, "{}\n".format(all_but(30, 13))), supervised.err
    (bad,) = bench.report().bad_examples
    assert "13.png" in bad.message and "paddings must be less than the dimension size" in bad.message
    assert "13.png" in supervised.err


@pytest.mark.tf14
def test_truncated(bench):
    payloads = [example(number) for number in range(40)]
    start = damage.offsets(payloads)[19]

    def write_records(path):
        (path / "cut.record").write_bytes(damage.framed(payloads[:20])[: start + 100])
        (path / "whole.record").write_bytes(damage.framed(payloads[20:]))

    stock, supervised = stock_and_supervised(bench, [script("truncated"), "cut.record", "whole.record"], write_records)
    assert stock[:2] == (1, "") and "DataLossError" in stock.err and "truncated record at" in stock.err
    assert supervised[:2] == (0, "{}\n".format(all_but(40, 19))), supervised.err
    (lost,) = bench.report(".").damaged_ranges
    assert [lost.details[name] for name in ("name", "start", "end")] == ["cut.record", start, start + 100]
    assert "the ledger goes to {}".format(bench.path / "resilient_train_run") in supervised.err
