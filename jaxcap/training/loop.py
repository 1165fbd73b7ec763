"""The one training loop. Every host runs it in step; only the first touches the run folder."""

import collections
import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcap import console
from jaxcap.errors import JaxcapError
from jaxcap.training import checkpoints, hosts, memory, progress
from jaxcap.training.devices import Devices
from jaxcap.training.interruptions import Interruptions, stop_for
from jaxcap.training.learner import Tallies, Tree, weights_of
from jaxcap.training.logs import Log
from jaxcap.training.progress import CHECKPOINTS, StageProgress
from jaxcap.training.stage import Stage

log = logging.getLogger(__name__)

_STEPS_AHEAD = 2
"""How far the host runs ahead of the devices: enough to keep them busy, without piling up batches."""
_PROFILED_STEPS = 5
_PRINTED = (
    *("loss", "reward_sampled", "reward_greedy", "length", "dangling"),
    *("examples_per_second", "val/bleu4", "val/cider", "val/recall", "val/round_trip", "val/bleu"),
    *("val/accuracy", "val/spearman", "val/true"),
)


class Loop:
    def __init__(
        self, folder: Path, devices: Devices, *, on_commit: Callable[[], None], profile: bool = False
    ) -> None:
        self.folder, self.devices, self.on_commit, self.profile = folder, devices, on_commit, profile
        self.records = [
            StageProgress(**stage) for stage in hosts.decide(lambda: progress.read_progress(folder))
        ]
        self.seconds: dict[str, float] = collections.defaultdict(float)

    def why_ended(self, index: int, stage: Stage) -> str | None:
        """Why the stage has no step left to take, if it has none."""
        if index >= len(self.records):
            return None
        record = self.records[index]
        if record.step >= stage.length:
            return f"{stage.name} has done {record.step:,} steps of {stage.length:,}"
        # More patience is for the stage under way. Reopening an earlier one would discard all that followed.
        if 0 < stage.settings.patience <= record.stale or (
            record.stopped_early and self.records[index + 1 :]
        ):
            return f"{stage.name} stopped after {record.stale} validations with no gain (--train.patience)"
        return None

    def is_closed(self, index: int, stage: Stage) -> bool:
        return bool(self.why_ended(index, stage) and self.records[index].result)

    def run(self, stages: Sequence[Stage], weights: Tree) -> Tree:
        """Trains whatever is left of each stage, and gives the last one's best weights."""
        for index, stage in enumerate(stages):
            if not self.is_closed(index, stage):
                self._open(index, stage)
                half = max(stage.batch_size // 2 // self.devices.count, 1) * self.devices.count
                with memory.exhaustion_explained(f"Try --train.batch_size={half}."):
                    _StageRun(self, stage, weights).run()
            weights = self.restore(self.records[index].result)
        return weights

    def _open(self, index: int, stage: Stage) -> None:
        if dropped := [record.name for record in self.records[index + 1 :]]:
            log.warning(
                f"The {stage.name} stage is now longer, so {', '.join(dropped)} will start again after it."
            )
        del self.records[index + 1 :]
        if index == len(self.records):
            self.records.append(
                StageProgress(stage.name, log_size=self.records[-1].closed_log_size if index else 0)
            )
        else:
            self.records[index].result = None
            log.info(f"Resuming {stage.name} from step {self.records[index].step:,}")

    def restore(self, name: str | None) -> Tree:
        return hosts.decide(lambda: checkpoints.restore(self.folder / CHECKPOINTS / str(name)))

    def save(self, name: str, tree: Tree) -> str:
        with self.timed("checkpoints"):
            hosts.decide(lambda: checkpoints.save(self.folder / CHECKPOINTS / name, tree))
        return name

    def commit(self) -> None:
        def write() -> None:
            progress.commit(self.folder, self.records)
            self.on_commit()

        with self.timed("checkpoints"):
            hosts.decide(write)

    @contextlib.contextmanager
    def timed(self, cause: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[cause] += time.perf_counter() - start


class _StageRun:
    """The loop's last stage, from its checkpoint to its end."""

    def __init__(self, loop: Loop, stage: Stage, weights: Tree) -> None:
        self.loop, self.stage, self.record = loop, stage, loop.records[-1]
        self.earlier_steps = sum(record.step for record in loop.records[:-1])
        latest = self.record.latest
        self.state = loop.devices.replicate(loop.restore(latest) if latest else stage.first_state(weights))
        self.validate_every = stage.settings.validate_every or stage.steps_per_epoch
        self.pending: list[Tallies] = []
        self.last_row = (self.record.step, loop.seconds["steps"])

    def run(self) -> None:
        loop, record = self.loop, self.record
        with loop.timed("compiling"):
            memory.check_batch_fits(self.stage, self.state, loop.devices)
        if record.latest or self.earlier_steps:
            loop.commit()  # what was dropped must leave the record before it leaves the log

        def open_log() -> None:
            self.log = Log(loop.folder, record.log_size)

        hosts.decide(open_log)
        try:
            with Interruptions() as interruptions:
                if self.stage.guards_start and self.stage.validate and record.best is None:
                    record.log_size = self._write_row(self._validate())
                    loop.commit()
                self._take_steps(interruptions)
                self._close()
            if number := hosts.largest(interruptions.signal):
                raise stop_for(number)
        finally:
            if hosts.is_first():
                self.log.close()

    def _take_steps(self, interruptions: Interruptions) -> None:
        loop, stage, record, settings = self.loop, self.stage, self.record, self.stage.settings
        first = record.step
        with (
            contextlib.closing(stage.batches(first, stage.length)) as batches,
            console.progress(stage.name, stage.length, first) as advance,
            contextlib.ExitStack() as trace,
        ):
            while not loop.why_ended(len(loop.records) - 1, stage):
                # The trace leaves out the first steps, which compile, unless there are no others.
                traced = record.step - max(first, min(first + 20, stage.length - _PROFILED_STEPS))
                if loop.profile and traced == 0 and hosts.is_first():
                    trace.enter_context(
                        jax.profiler.trace(loop.folder / "profile", create_perfetto_trace=True)
                    )
                validates = (record.step + 1) % self.validate_every == 0
                logs = validates or (record.step + 1) % settings.log_every == 0
                with loop.timed("steps"):
                    self.state, tallies = stage.update(self.state, stage.shared, next(batches))
                    record.step += 1
                    self.pending.append(tallies)
                    jax.block_until_ready(self.pending[-1 - _STEPS_AHEAD : -_STEPS_AHEAD])
                if logs:
                    self._fold()
                advance(1)
                if loop.profile and traced == _PROFILED_STEPS - 1:
                    self._fold()
                    trace.close()
                if logs:
                    record.log_size = self._write_row(self._validate() if validates else {})
                    record.window = {}
                # Hosts must agree on where to stop, and asking them at every step would stall the devices.
                number = hosts.largest(interruptions.signal) if logs or loop.devices.hosts == 1 else 0
                if validates or number or record.step % settings.checkpoint_every == 0:
                    self._checkpoint()
                if number:
                    log.info(f"Stopped and saved at step {record.step:,}. The same command resumes the run.")
                    raise stop_for(number)

    def _close(self) -> None:
        loop, record = self.loop, self.record
        self._checkpoint()
        record.result, record.closed_log_size = record.best, record.log_size
        record.stopped_early = record.step < self.stage.length
        if record.step % self.validate_every:
            scores = self._scores()
            record.closed_log_size = self._write_row(scores)
            if scores and self._is_best(scores):
                record.result = None
        record.result = record.result or loop.save(self._name("best"), weights_of(self.state))
        loop.commit()
        log.info(f"{loop.why_ended(len(loop.records) - 1, self.stage)}; its result is {record.result}")

    def _fold(self) -> None:
        """Adds the pending steps' measures to the window, one by one, so that a resume changes no sum."""
        with self.loop.timed("steps"):  # they may still be running
            pending, self.pending = jax.device_get(self.pending), []
        for step, tallies in enumerate(pending, self.record.step - len(pending) + 1):
            if not all(math.isfinite(total) for total, _ in tallies.values()):
                raise self._diverged(step)
            for name, (total, count) in tallies.items():
                before = self.record.window.get(name, [0.0, 0.0])
                self.record.window[name] = [before[0] + float(total), before[1] + float(count)]

    def _diverged(self, step: int) -> JaxcapError:
        kept = f"The checkpoint {self.record.latest} is kept. " if self.record.latest else ""
        return JaxcapError(
            f"Training diverged at step {self.earlier_steps + step}: the loss or gradient is NaN or inf.\n"
            f"{kept}Lower --train.learning_rate, in a new --workdir."
        )

    def _checkpoint(self) -> None:
        self._fold()
        if self.record.latest != self._name("latest"):
            self._check_weights()
            self.record.latest = self.loop.save(self._name("latest"), self.state)
            self.loop.commit()

    def _check_weights(self) -> None:
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(self.state["params"]))):
            raise self._diverged(self.record.step)

    def _scores(self) -> dict[str, float]:
        with self.loop.timed("validation"):
            return self.stage.validate(weights_of(self.state)) if self.stage.validate else {}

    def _is_best(self, scores: dict[str, float]) -> bool:
        """A tie goes to the later weights: a tiny validation split can score 0 throughout."""
        return self.record.best_score is None or scores[self.stage.settings.metric] >= self.record.best_score

    def _validate(self) -> dict[str, float]:
        record, scores = self.record, self._scores()
        if scores:
            score = scores[self.stage.settings.metric]
            # A score of 0 says that the split is too small to judge by, or that training has hardly begun.
            has_risen = not record.best_score or score > record.best_score
            record.stale = 0 if has_risen else record.stale + 1
            if self._is_best(scores):
                self._check_weights()
                record.best, record.best_score = (
                    self.loop.save(self._name("best"), weights_of(self.state)),
                    score,
                )
        return scores

    def _write_row(self, scores: dict[str, float]) -> int:
        record, stage = self.record, self.stage
        row: dict[str, Any] = {"step": self.earlier_steps + record.step, "stage": stage.name}
        row["epoch"] = record.step / stage.steps_per_epoch
        row |= {name: total / count for name, (total, count) in sorted(record.window.items()) if count}
        now = (record.step, self.loop.seconds["steps"])
        if now[0] > self.last_row[0]:
            row["examples_per_second"] = (
                stage.batch_size * (now[0] - self.last_row[0]) / (now[1] - self.last_row[1])
            )
        self.last_row = now
        row |= {f"val/{name}": score for name, score in scores.items()}
        figures = "  ".join(f"{name} {row[name]:.4g}" for name in _PRINTED if name in row)
        log.info(f"{stage.name} step {record.step:,}/{stage.length:,}  {figures}")
        return hosts.decide(lambda: self.log.append(row))

    def _name(self, kind: str) -> str:
        return f"{kind}-{self.stage.name}-{self.record.step}"
