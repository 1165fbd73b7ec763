import jax
import numpy as np
import pytest

import jaxcap as api
from tests.support import ROOT, contents, jaxcap, log_rows, read_json, refusal, tiny


def rewarded(start, workdir, *more, exp="scst"):
    return (
        f"--exp={exp}",
        f"--init_from={start}",
        f"--workdir={workdir}",
        "--train.steps=6",
        "--train.batch_size=8",
        *more,
    )


def test_a_far_too_high_rate_leaves_the_starting_weights_best_and_their_run_untouched(trained, tmp_path):
    before = contents(trained)
    jaxcap(*rewarded(trained, tmp_path, "--train.learning_rate=30", "--train.warmup_steps=0"))
    jax.tree.map(np.testing.assert_array_equal, api.load(tmp_path).params, api.load(trained).params)
    assert contents(trained) == before
    assert read_json(tmp_path / "data.json")["splits"] == read_json(trained / "data.json")["splits"]
    assert {"reward_sampled", "reward_greedy", "length", "dangling"} <= log_rows(tmp_path)[-1].keys()
    assert "Dangling" in (tmp_path / "report.html").read_text()


def test_a_users_reward_is_what_training_raises(trained, tmp_path):
    (tmp_path / "short.py").write_text(
        "def brevity(samples, references):\n    return -1.0 * (samples > 0).sum(-1)\n"
    )
    flags = f"--objective.reward={tmp_path / 'short.py'}:brevity", "--objective.baseline=others"
    schedule = (
        "--train.steps=40",
        "--train.learning_rate=0.05",
        "--train.warmup_steps=0",
        "--train.patience=0",
    )
    jaxcap(*rewarded(trained, tmp_path / "run", *flags, *schedule, "--train.validate_every=20"))
    assert log_rows(tmp_path / "run")[-1]["reward_sampled"] > -3


@pytest.mark.slow
def test_subword_rewards_are_said_to_differ_from_the_official_scores(photos, tmp_path):
    changes = {
        "exp": "mixer",
        "decode.length_penalty": None,
        "vocabulary.kind": "subword",
        "vocabulary.size": 30,
        "train.steps": 2,
    }
    assert "over the run's subwords" in jaxcap(*tiny(photos, tmp_path, changes)).err


@pytest.mark.parametrize(
    "flag",
    [
        "--model.width=32",
        "--vocabulary.kind=subword",
        "--language=de",
        "--split_seed=3",
        "--pretrain.epochs=2",
    ],
)
def test_a_contradiction_is_refused_by_name(trained, tmp_path, flag):
    message = refusal(*rewarded(trained, tmp_path / "run", flag))
    assert flag.partition("=")[0] in message and "--init_from" in message
    assert not (tmp_path / "run").exists()


def test_a_start_that_cannot_serve_is_refused_by_name(trained, tmp_path):
    assert "no such folder" in refusal(*rewarded(tmp_path / "absent", tmp_path / "run"))
    assert "Att2in" in refusal(*rewarded(trained, tmp_path / "run", exp="fc"))
    assert "never written to" in refusal(*rewarded(trained, trained))
    other = ROOT / "tests/compatibility/format-1/classification-export"
    assert (
        "--init_from" in (message := refusal(*rewarded(other, tmp_path / "run")))
        and "has no model" in message
    )
