"""One framework's side of a case, in a process of its own: it has its own memory, threads and allocator.

It answers each line of JSON on standard input with one on standard output.
"""

import importlib
import json
import logging
import resource
import sys
import time
from pathlib import Path
from typing import Any

from jaxcap.bench.workload import Sizes, Work

_SHORTEST_ROUND = 0.5
"""Quick steps are repeated until a round has lasted this many seconds."""


class Worker:
    def __init__(self, module: str, folder: str) -> None:
        self.kind, self.folder = importlib.import_module(module).Cases, Path(folder)
        self.prepared: dict[str, tuple[Work, float]] = {}

    def start(self) -> dict[str, Any]:
        about = self.kind.start()
        logging.getLogger("jaxcap").setLevel(logging.WARNING)
        return about

    def choose(self, sizes: dict[str, int]) -> None:
        self.cases = self.kind(Sizes(**sizes), self.folder)

    def prepare(self, name: str, case: str, variant: str) -> dict[str, Any]:
        work: Work = getattr(self.cases, case)(variant)
        times = [time.perf_counter()]
        for _ in range(2):
            seconds = work.seconds(1)
            times.append(time.perf_counter())
        self.prepared[name] = work, seconds
        compiling = max((times[1] - times[0]) - (times[2] - times[1]), 0)
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        return work.facts | {
            "compile_seconds": compiling,
            "peak_bytes": self.cases.device_peak_bytes() or resident,
        }

    def round(self, name: str) -> float:
        work, last = self.prepared[name]
        self.prepared[name] = work, (seconds := work.seconds(max(round(_SHORTEST_ROUND / last), 1)))
        return seconds


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr  # whatever a library prints must not pass for an answer
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)
