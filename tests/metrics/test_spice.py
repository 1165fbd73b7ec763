"""SPICE's wiring, with a stand-in for its scorer. Nothing here starts Java or downloads."""

import json
import os
import sys
from types import SimpleNamespace

import pytest

from jaxcap.metrics import spice
from tests.support import jaxcap, refusal


@pytest.fixture
def calls(tmp_path, monkeypatch):
    calls = []

    class StandIn:
        def __init__(self):
            calls.append("made")

        def compute_score(self, references, results):
            calls.append((references, results))
            os.write(1, b"Java's chatter")
            return 0.25, [{"All": {"f": 0.25}} for _ in results]

    monkeypatch.setitem(sys.modules, "pycocoevalcap.spice.spice", SimpleNamespace(Spice=StandIn))
    monkeypatch.setattr(spice, "library_folder", lambda: tmp_path)
    return calls


def test_it_runs_only_on_request_and_only_with_the_users_files(calls, trained, tmp_path, capfd):
    (tmp_path / "results.json").write_text('{"b": "A Dog.", "a": "cats"}')
    (tmp_path / "references.json").write_text('{"a": ["Two cats."], "b": ["A dog runs."]}')
    score = "score", tmp_path / "results.json", tmp_path / "references.json", "--json"
    assert "spice" not in jaxcap(*score).out and "does not download" in refusal(*score, "--spice")
    assert "corenlp-3.6.0.jar" in refusal("evaluate", trained, "--spice") and not calls
    for name in spice.JARS:
        (tmp_path / name).touch()
    assert (
        json.loads(jaxcap(*score, "--spice").out)["spice"] == 25 and "chatter" not in capfd.readouterr().out
    )
    assert calls[1] == ({0: ["a dog runs"], 1: ["two cats"]}, {0: ["a dog"], 1: ["cats"]})
    assert "SPICE" in jaxcap("evaluate", trained, "--spice").out
