"""Times the variants of a case in alternating rounds, so that a machine's drift falls on all alike."""

import contextlib
import dataclasses
import importlib.util
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from jaxcap.bench import documents
from jaxcap.bench.workload import COCO_IMAGES, TRANSLATION, Sizes
from jaxcap.errors import JaxcapError

log = logging.getLogger(__name__)

Ask = Callable[..., Any]
Row = dict[str, Any]

_OURS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # PyTorch needs its part of a GPU
_DEFAULT_PRECISION = {"cpu": "float32", "gpu": "tensorfloat32", "tpu": "bfloat16"}
_OWN_FIGURES = ("table_", "outside_step_share", "validation_seconds", "checkpoint_seconds")
_THEIRS = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}


def measure(case: str, changes: dict[str, int], rounds: int, also: Collection[str] = ()) -> Iterator[Row]:
    """Returns a row for each batch size. `changes` overrides `Sizes`, and `also` adds variants."""
    usual = {
        "reward": {"dataset_images": COCO_IMAGES},
        "han": documents.SIZES,
        "epoch": {"dataset_images": 512},
        "translate": TRANSLATION,
        "translate_beam": TRANSLATION,
    }
    sizes = Sizes(**usual.get(case, {}) | changes)
    sizes = dataclasses.replace(sizes, dataset_images=max(sizes.dataset_images, sizes.images))
    row = _measure(case, sizes, rounds, also)
    yield row
    if row["platform"] != "cpu" and "images" not in changes:
        yield _measure(case, dataclasses.replace(sizes, images=256), rounds, also)


def _measure(case: str, sizes: Sizes, rounds: int, also: Collection[str]) -> Row:
    with contextlib.ExitStack() as stack:
        ours = stack.enter_context(_worker("jaxcap.bench.cases", _OURS))
        about = ours("start")
        sides = {"jaxcap": ours}
        if theirs := None if case == "epoch" else _baseline(stack, about["platform"]):
            sides["baseline"] = theirs
        for ask in sides.values():
            ask("choose", dataclasses.asdict(sizes))
        # ResNet has JAX's default precision, whatever the others have.
        precision = _DEFAULT_PRECISION[about["platform"]] if case == "encoder" else about["precision"]
        for variant in _extra_variants(case, precision, also):
            if ask := theirs if variant.startswith(("baseline", "tuned")) else ours:  # type: ignore[assignment]
                sides[variant] = ask
        log.info(f"{case}, a batch of {sizes.images}: timing {', '.join(sides)}")
        facts = {variant: ask("prepare", variant, case, variant) for variant, ask in sides.items()}
        rate = ours("prepare", "rate", "matrix_rate", "jaxcap_float32" if case == "encoder" else "jaxcap")
        sides["rate"] = ours
        times = [{name: ask("round", name) for name, ask in sides.items()} for _ in range(rounds)]
    matrix_rate = rate["flops"] / min(timing["rate"] for timing in times)
    seconds = {variant: statistics.median(timing[variant] for timing in times) for variant in facts}
    about |= {"precision": precision}
    return {"case": case, "images": sizes.images} | _figures(seconds, facts, matrix_rate, precision) | about


def _figures(seconds: dict[str, float], facts: dict[str, Row], matrix_rate: float, precision: str) -> Row:
    ours, theirs, step = facts["jaxcap"], facts.get("baseline", {}), seconds["jaxcap"]
    # Both ratios are at jaxcap's own precision.
    suffix = "_bfloat16" * (precision == "bfloat16")
    usual, tuned = seconds.get(f"baseline{suffix}"), seconds.pop(f"tuned{suffix}", None)
    row: Row = {"jaxcap": step, "baseline": None, "ratio": usual and usual / step}
    row |= seconds | {
        "tuned": tuned,
        "tuned_ratio": tuned and tuned / step,
        "tokens_per_second": ours["tokens"] / step if "tokens" in ours else None,
        "compile_seconds": ours["compile_seconds"],
        "peak_memory_bytes": ours["peak_bytes"],
        "baseline_peak_memory_bytes": theirs.get("peak_bytes"),
        "matrix_rate_share": ours["flops"] / step / matrix_rate if "flops" in ours else None,
        "matrix_rate_gflops": matrix_rate / 1e9,
    }
    if "bare_step" in seconds:
        row["bare_step_share"] = seconds["bare_step"] / step
    if "rewards" in theirs:
        row["largest_difference"] = np.abs(np.subtract(ours["rewards"], theirs["rewards"])).max()
    return row | {name: value for name, value in ours.items() if name.startswith(_OWN_FIGURES)}


def _extra_variants(case: str, precision: str, also: Collection[str]) -> list[str]:
    if case == "epoch":
        return []
    if case == "reward":
        return ["baseline_bfloat16"] * (precision == "bfloat16")
    variants = {"loop": ["bare_step"], "beam": ["baseline_top_k"]}.get(case, [])
    variants += (
        ["tuned_bfloat16", "baseline_bfloat16", "jaxcap_float32"] if precision == "bfloat16" else ["tuned"]
    )
    return list(dict.fromkeys([*variants, *(f"baseline_{name}" for name in also)]))


def _baseline(stack: contextlib.ExitStack, platform: str) -> Ask | None:
    if platform not in ("cpu", "gpu") or not importlib.util.find_spec("torch"):
        log.warning(f"There is no PyTorch for this {platform} (the bench extra), so jaxcap is timed alone.")
        return None
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if platform == "cpu" else {}
    ask = stack.enter_context(_worker("jaxcap.bench.baseline.cases", _THEIRS | hidden))
    if ask("start")["platform"] == platform:
        return ask
    log.warning("This PyTorch cannot use the GPU, so jaxcap is timed alone.")
    return None


@contextlib.contextmanager
def _worker(module: str, environment: dict[str, str]) -> Iterator[Ask]:
    with (
        tempfile.TemporaryDirectory(prefix="jaxcap-bench-") as folder,
        subprocess.Popen(
            [sys.executable, "-m", "jaxcap.bench.worker", module, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
            text=True,
            start_new_session=True,  # Ctrl-C is for this process, which then ends the worker
        ) as process,
    ):

        def ask(*request: Any) -> Any:
            assert process.stdin and process.stdout
            print(json.dumps(request), file=process.stdin, flush=True)
            if answer := process.stdout.readline():
                return json.loads(answer)
            raise JaxcapError(
                f"{module} stopped with status {process.wait()}. If memory ran out, lower --images."
            )

        try:
            yield ask
        finally:
            process.kill()
