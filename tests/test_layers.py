"""Imports run one way."""

import ast

import pytest

import jaxcap
from tests.support import ROOT, finish, start

MAY_IMPORT = {
    "nn": set(),
    "models": {"nn"},
    "decoding": {"nn"},
    "objectives": {"decoding", "nn"},
    "training": set(),
    "data": set(),
    "metrics": set(),
    "report": {"data", "metrics"},
    "tasks": {"training", "objectives", "decoding", "models", "nn", "data", "metrics", "report"},
}
LAYERS = {*MAY_IMPORT, "bench", "commands", "main"}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    names = [name for file in (ROOT / "jaxcap" / layer).rglob("*.py") for name in imported(file)]
    used = {name.split(".")[1] for name in names if name.startswith("jaxcap.")}
    assert used & LAYERS <= MAY_IMPORT[layer] | {layer}
    assert not any(name.startswith(("torch", "pickle")) for name in names)


def test_help_imports_nothing_heavy():
    script = """
import contextlib, sys
from jaxcap.main import VERBS, main
for verb in VERBS:
    with contextlib.suppress(SystemExit):
        main([verb, "--help"])
assert not {"jax", "numpy", "matplotlib", "PIL"} & sys.modules.keys()
"""
    assert "--train.batch_size" in finish(start(program=("-c", script))).out


def test_every_public_name_loads():
    assert all(getattr(jaxcap, name) for name in jaxcap.__all__)
