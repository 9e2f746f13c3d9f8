"""Spreads work over the cores, in order and with a bounded amount of it in flight."""

import collections
import concurrent.futures
import functools
import os
import signal
import threading
import time
from typing import Callable, Deque, Iterable, Iterator, Tuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_IN_FLIGHT_PER_JOB = 4
_MAX_PROCESSES = 61  # What Windows can wait for.


def in_order(
    function: Callable[[T], R], items: Iterable[T], jobs: int, in_processes: bool = False
) -> Iterator[Tuple[T, R]]:
    """Each item with its result. Threads suit TensorFlow's ops, and processes suit work done in Python itself."""
    if jobs == 1:
        yield from ((item, function(item)) for item in items)
        return
    pool: concurrent.futures.Executor
    if in_processes:
        pool = concurrent.futures.ProcessPoolExecutor(min(jobs, _MAX_PROCESSES))
        function = functools.partial(_in_worker, function)
    else:
        pool = concurrent.futures.ThreadPoolExecutor(jobs)
    pending: "Deque[Tuple[T, concurrent.futures.Future[R]]]" = collections.deque()
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) >= jobs * _IN_FLIGHT_PER_JOB:
                item, future = pending.popleft()
                yield item, future.result()
        while pending:
            item, future = pending.popleft()
            yield item, future.result()
    finally:
        for _, future in pending:
            future.cancel()
        pool.shutdown()


def _in_worker(function: Callable[[T], R], item: T) -> R:
    follow_parent()
    return function(item)


@functools.lru_cache(maxsize=1)
def follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this process if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
