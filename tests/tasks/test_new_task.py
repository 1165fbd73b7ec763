"""A task that jaxcap has never heard of gets the whole command line from `tagging.py` alone."""

import itertools
import json
from pathlib import Path

from tests.support import assert_same_run, finish, jaxcap, read_json, start

WORDS = {"DET": ("the", "a"), "ADJ": ("red", "old", "big", ""), "NOUN": ("dog", "cat", "fox", "hen")}
WORDS |= {"VERB": ("runs", "sits", "eats", "naps")}


def test_it_trains_resumes_evaluates_predicts_and_reports(tmp_path):
    rows = [
        f"{' '.join(words)},{' '.join(itertools.compress(WORDS, words))}"
        for words in itertools.product(*WORDS.values())
    ]
    (tmp_path / "tags.csv").write_text("\n".join(["text,tags", *rows]))
    flags = f"--exp={Path(__file__).with_name('tagging.py')}", f"--data={tmp_path / 'tags.csv'}"
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"

    assert "100.0" in jaxcap(*flags, f"--workdir={whole}", "--train.steps=20").out
    jaxcap(*flags, f"--workdir={resumed}", "--train.steps=7")
    assert "from step 7" in jaxcap(*flags, f"--workdir={resumed}", "--train.steps=20").err
    assert_same_run(whole, resumed)

    scores = json.loads(jaxcap("evaluate", whole, "--trust_code", "--json").out)
    assert scores == read_json(whole / "results.json")["test"] and scores["exact"] == 100
    assert "NOUN VERB" in (whole / "report.html").read_text()

    jaxcap("export", whole, tmp_path / "export", "--trust_code")
    (tmp_path / "new.txt").write_text("a fox naps\nthe old hen\n")
    in_a_new_process = start("predict", tmp_path / "export", tmp_path / "new.txt", "--trust_code")
    assert finish(in_a_new_process).out == "DET NOUN VERB\nDET ADJ NOUN\n"
