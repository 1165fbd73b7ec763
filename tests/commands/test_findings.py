"""Each example's result, baselines, `compare` and `sweep`."""

import csv
import io
import json
import shutil
import statistics

import jax
import pytest

import jaxcap as api
from tests.support import assert_same_run, jaxcap, read_json, refusal, tiny


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_evaluate_writes_each_example_as_the_run_kept_it(trained, tmp_path):
    scores = json.loads(jaxcap("evaluate", trained, f"--output={tmp_path / 'a.jsonl'}", "--json").out)
    rows = lines(tmp_path / "a.jsonl")
    assert [row["output"] for row in rows] == [row["output"] for row in lines(trained / "test_outputs.jsonl")]
    assert statistics.fmean(row["cider"] for row in rows) == pytest.approx(scores["cider"])
    assert scores["cider_low"] <= scores["cider"] <= scores["cider_high"] and "baseline/cider" in scores
    api.load(trained).evaluate(output=tmp_path / "a.csv")
    table = list(csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text())))
    assert [json.loads(row["references"]) for row in table] == [row["references"] for row in rows]
    (tmp_path / "a.csv").write_text("mine")
    assert "overwrite" in refusal("evaluate", trained, f"--output={tmp_path / 'a.csv'}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", ["neuraltalk_alignment", "rnnsearch", "han", "aesthetic_pooled", "unsupervised_artetxe"]
)
def test_every_task_has_rows_intervals_and_a_baseline(task, tmp_path):
    run = api.train(api.experiment(task, train={"steps": 2}, workdir=tmp_path / "run"))
    scores = run.evaluate(output=tmp_path / "a.jsonl")
    assert scores == run.results["test"]
    assert {"input", "output", "references"} < lines(tmp_path / "a.jsonl")[0].keys()
    bounded = [key for key in scores if f"{key}_low" in scores]
    assert bounded and all(
        scores[f"{key}_low"] - 1e-6 <= scores[key] <= scores[f"{key}_high"] + 1e-6 for key in bounded
    )
    assert "beats_baseline" in scores


@pytest.fixture(scope="module")
def swept(photos, tmp_path_factory):
    """Two seeds at a rate that learns, at one that learns nothing, and at one that diverges."""
    folder = tmp_path_factory.mktemp("sweep")
    flags = "sweep", *tiny(photos, folder, {"train.learning_rate": None}), "--seeds=0,1"
    flags += ("--vary=train.learning_rate=0.06,1e6,0",)
    return folder, flags, jaxcap(*flags, status=1)


def test_a_sweeps_runs_are_those_of_train_and_a_failed_one_stops_no_other(swept, trained, photos, tmp_path):
    folder, flags, result = swept
    assert "2 of 6 runs failed" in result.err and result.out.count("mean of 2 seeds") == 4
    assert_same_run(folder / "seed=0,train.learning_rate=0.06", trained)
    jaxcap(*tiny(photos, tmp_path, {"seed": 1}))
    assert_same_run(folder / "seed=1,train.learning_rate=0.06", tmp_path)
    again = jaxcap(*flags[:-1], "--vary=train.learning_rate=0.06,0")
    assert again.err.count("Nothing to train") == 4 and again.out == result.out


def test_a_further_seed_traces_no_step(photos, tmp_path, caplog):
    with jax.log_compiles():
        jaxcap("sweep", *tiny(photos, tmp_path, {"train.steps": 1}), "--seeds=0,1,2")
    assert caplog.text.count("Compiling jit(step)") == 1


def test_a_model_that_does_not_beat_the_baseline_is_said_not_to_wherever_its_score_is(swept, tmp_path):
    idle, said = swept[0] / "seed=0,train.learning_rate=0", "does not beat a trivial baseline"
    assert said in swept[2].out and said in (idle / "report.html").read_text()
    assert said in jaxcap("evaluate", idle).out and said in jaxcap("evaluate", idle, "--json").err
    assert said in (api.load(idle).export(tmp_path / "export") / "README.md").read_text()
    assert read_json(idle / "data.json")["trivial_output"] not in "".join(
        f.read_text(errors="ignore") for f in (tmp_path / "export").iterdir()
    )


def test_compare_tests_against_the_first_and_averages_seeds(swept):
    runs = [swept[0] / f"seed={seed},train.learning_rate={rate}" for rate in (0.06, 0) for seed in (0, 1)]
    found = [splits["val"] for splits in json.loads(jaxcap("compare", *runs, "--json").out).values()]
    assert "p_value" not in found[0] and found[2]["p_value"] == found[2]["cider_p_value"] < 0.05
    assert found[0]["cider_deviation"] == pytest.approx(statistics.stdev(s["cider"] for s in found[:2]))
    assert r"train.learning\_rate=0.06" in jaxcap("compare", *runs, "--format=latex").out
    assert jaxcap("compare", *runs, "--format=markdown").out.startswith("| Split | Run | Settings | BLEU-4")
    table = list(csv.DictReader(io.StringIO(jaxcap("compare", *runs, "--format=csv", "--split=val").out)))
    assert [float(row["cider"]) for row in table] == [scores["cider"] for scores in found]


def test_a_run_without_outputs_is_decoded_again_and_another_test_set_is_refused(trained, tmp_path):
    old, other = (shutil.copytree(trained, tmp_path / name) for name in ("old", "other"))
    (old / "val_outputs.jsonl").unlink()
    kept = (other / "val_outputs.jsonl").read_text().splitlines(keepends=True)
    (other / "val_outputs.jsonl").write_text("".join(kept[1:]))
    result = jaxcap("compare", trained, old, other, "--json", "--split=val")
    assert [splits["val"].get("p_value") for splits in json.loads(result.out).values()] == [None, 1, None]
    assert f"{old} kept no val outputs" in result.err and f"{other} is refused a paired test" in result.err


def test_five_examples_get_no_p_and_every_table_says_why(swept):
    runs = [swept[0] / f"seed=0,train.learning_rate={rate}" for rate in (0.06, 0)]
    result = jaxcap("compare", *runs, "--split=test", "--json")
    assert not any("p_value" in key for splits in json.loads(result.out).values() for key in splits["test"])
    for said in (result.err, jaxcap("compare", *runs).out, (runs[0] / "report.html").read_text()):
        assert "too few independent examples" in said
