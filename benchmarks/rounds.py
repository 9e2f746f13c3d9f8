"""Measures several sides in turn, so that a slow moment of the machine hits them alike."""

import multiprocessing
import os
import signal
import statistics


def in_a_new_process(function, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def frozen_between_turns(stack, pid, turn):
    """``turn``, for a process that is stopped at all other times, so that its input cannot run ahead.

    The process is set free when ``stack`` closes.
    """

    def thawed():
        os.kill(pid, signal.SIGCONT)
        result = turn()
        os.kill(pid, signal.SIGSTOP)
        return result

    stack.callback(os.kill, pid, signal.SIGCONT)
    thawed()  # The first turn warms up.
    return thawed


def interleaved(sides, rounds):
    """One result of each side for each round. The side that goes first rotates."""
    names = list(sides)
    orders = [names[number % len(names) :] + names[: number % len(names)] for number in range(rounds)]
    return [{name: sides[name]() for name in order} for order in orders]


def spread(values, form="{:.2f}"):
    values = list(values)
    return "{0} ({0} to {0})".format(form).format(statistics.median(values), min(values), max(values))


def print_speeds(title, unit, results):
    """Each result is the count in a second, by the clock and by CPU time."""
    print("{}: stock {} {}/s".format(title, spread((result["stock"][0] for result in results), "{:,.0f}"), unit))
    for name in sorted(set(results[0]) - {"stock"}):
        clock, cpu = ([result[name][at] / result["stock"][at] for result in results] for at in (0, 1))
        print(
            "  {:<24} {} of stock; by CPU time {:.2f}".format(name, spread(clock), statistics.median(cpu)), flush=True
        )
