"""Gathering `predict`'s inputs into batches, so that a line on a pipe is answered as soon as it arrives."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from jaxcap.prediction import Input

_BATCH_SIZE = 4096
_WAIT_SECONDS = 0.05
"""A batch waits so long for further inputs. A piped file fills one sooner."""


def batches_of(sources: Iterable[list[Input] | Iterator[Input]]) -> Iterator[list[Input]]:
    """Yields batches in order. Lists are joined, and an iterator's inputs are taken as they arrive."""
    waiting: list[Input] = []
    for source in [*sources, iter(())]:
        if isinstance(source, list):
            waiting += source
            continue
        yield from (waiting[start : start + _BATCH_SIZE] for start in range(0, len(waiting), _BATCH_SIZE))
        waiting = []
        yield from _as_they_arrive(source)


def _as_they_arrive(inputs: Iterator[Input]) -> Iterator[list[Input]]:
    arrived: queue.Queue[Any] = queue.Queue(_BATCH_SIZE)

    def read() -> None:
        try:
            for item in inputs:
                arrived.put(item)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items, deadline = [arrived.get()], time.monotonic() + _WAIT_SECONDS
        with contextlib.suppress(queue.Empty):
            while isinstance(items[-1], Input) and len(items) < _BATCH_SIZE:
                items.append(arrived.get(timeout=max(deadline - time.monotonic(), 0)))
        if batch := [item for item in items if isinstance(item, Input)]:
            yield batch
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return
