"""What a release wrote or offered must keep working. Add to these files, and never change or remove a part.

`format-1` holds tiny models, trained on generated data, and `outputs.json` has what each predicted then.
"""

import json
import shutil
from pathlib import Path

import pytest

import jaxcap as api
from tests.compatibility.public import public
from tests.support import jaxcap, log_rows, read_json, refusal

HERE = Path(__file__).parent
STORED = HERE / "format-1"
OUTPUTS = read_json(STORED / "outputs.json")


def test_the_public_names_and_flags_are_those_listed():
    promised, offered = set((HERE / "public.txt").read_text().splitlines()), set(public())
    assert not promised - offered, "These were promised."
    assert not offered - promised, "These are new: see public.py."


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_stored_model_predicts_what_it_did(name):
    run, then = api.load(STORED / name), OUTPUTS[name]
    (now,) = run.predict(then.get("text") or STORED / "scene.png", **then["arguments"])
    assert (now.output, now.score) == (then["output"], pytest.approx(then["score"], abs=1e-3))
    assert run.results == read_json(STORED / name / "results.json")


def test_the_stored_run_folder_resumes(tmp_path):
    folder = shutil.copytree(STORED / "classification-run", tmp_path / "run")
    config = api.load(folder).config
    api.train(config.replace({"workdir": folder, "train.steps": config.train.steps + 2}))
    assert log_rows(folder)[:-1] == log_rows(STORED / "classification-run")
    assert log_rows(folder)[-1]["loss"] < 0.1 and "Accuracy" in jaxcap("compare", folder).out


@pytest.mark.parametrize("name", ["captioning-run", "captioning-export"])
def test_a_newer_format_is_refused(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    (folder / "config.json").write_text(
        json.dumps(read_json(folder / "config.json") | {"format_version": 99})
    )
    assert "has format 99" in refusal("predict", folder, STORED / "scene.png")
