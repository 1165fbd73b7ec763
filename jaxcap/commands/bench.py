"""`jaxcap bench` times jaxcap beside a PyTorch baseline."""

import json
from collections.abc import Sequence
from typing import Any

from jaxcap.commands.flags import Parser
from jaxcap.commands.tables import print_table
from jaxcap.errors import JaxcapError

CASES = (
    *("xe", "scst", "beam", "encoder", "loop", "translate", "translate_beam", "han"),
    *("transformer", "transformer_beam", "epoch"),
)
_COMPILED = ("xe", "scst", "beam", "transformer", "transformer_beam")
_ON_REQUEST = ("reward",)
_FORMATS = {
    "images": "{}", "jaxcap": "{:.4g} s", "baseline": "{:.4g} s", "ratio": "{:.2f}",
    "tuned": "{:.4g} s", "tuned_ratio": "{:.2f}",
    "jaxcap_float32": "{:.4g} s", "baseline_bfloat16": "{:.4g} s", "baseline_compiled": "{:.4g} s",
    "baseline_top_k": "{:.4g} s", "bare_step_share": "{:.0%}", "tokens_per_second": "{:,.0f}",
    "compile_seconds": "{:.1f}", "peak_memory_bytes": "{:,}", "baseline_peak_memory_bytes": "{:,}",
    "matrix_rate_share": "{:.0%}", "matrix_rate_gflops": "{:,.0f}", "table_seconds": "{:.1f}",
    "table_bytes": "{:,}", "largest_difference": "{:.1e}", "outside_step_share": "{:.0%}",
    "validation_seconds": "{:.2f}", "checkpoint_seconds": "{:.2f}", "kernels": "{:,}",
    "traffic_bytes": "{:,}", "host_loops": "{}", "argument_bytes": "{:,}", "temporary_bytes": "{:,}",
    "compiled_for": "{}", "device": "{}", "precision": "{}",
}  # fmt: skip


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "bench",
        "[CASE...] [--json]",
        "Times jaxcap beside a PyTorch baseline, on one device. Use an idle machine.",
    )
    parser.add_argument(
        "cases", metavar="CASE", nargs="*", help=f"{', '.join(CASES)} (the default: all those), or reward"
    )
    parser.add_json("print a list with one row for each case and batch size")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="rounds to take the median of [7]")
    parser.add_argument(
        "--images",
        type=int,
        metavar="N",
        help="images in a step (default: 16), or sentences or documents (64); also 256 on an accelerator",
    )
    parser.add_argument(
        "--dataset_images", type=int, metavar="N", help="images in the data (default: 1,024; reward: 113,287)"
    )
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        choices=("compiled", "bfloat16"),
        help="time the baseline under torch.compile, or in bfloat16 on a CPU that lacks it; repeatable",
    )
    parser.add_argument(
        "--compile_for",
        choices=("h100",),
        help=f"time nothing, and count the kernels, traffic and memory of {', '.join(_COMPILED)} at 256 "
        "images",
    )
    parsed, _ = parser.parse(arguments)
    if unknown := [case for case in parsed.cases if case not in CASES + _ON_REQUEST]:
        raise JaxcapError(f"There is no case {unknown[0]}. Choose from {', '.join(CASES + _ON_REQUEST)}.")
    sizes = {
        name: value for name in ("images", "dataset_images") if (value := getattr(parsed, name)) is not None
    }
    for name, value in (sizes | {"rounds": parsed.rounds}).items():
        least = max(sizes.get("images", 256), 2) if name == "dataset_images" else 1
        if value < least:
            raise JaxcapError(f"--{name}={value}: it must be at least {least}.")

    if parsed.compile_for:
        if not set(parsed.cases) <= set(_COMPILED) or parsed.also or parsed.dataset_images:
            raise JaxcapError(f"--compile_for takes the cases {', '.join(_COMPILED)}, and --images alone.")
        from jaxcap.bench.cross_compiling import compile_for_h100

        rows = [compile_for_h100(case, parsed.images or 256) for case in parsed.cases or _COMPILED]
    else:
        from jaxcap.bench.harness import measure

        rows = [r for case in parsed.cases or CASES for r in measure(case, sizes, parsed.rounds, parsed.also)]
    if parsed.json:
        print(json.dumps(rows, indent=2))
    else:
        _print_columns(rows)
    return 0


def _print_columns(rows: list[dict[str, Any]]) -> None:
    figures = [
        [name, *("-" if row.get(name) is None else form.format(row[name]) for row in rows)]
        for name, form in _FORMATS.items()
        if any(row.get(name) is not None for row in rows)
    ]
    print_table([["", *(row["case"] for row in rows)], *figures])
