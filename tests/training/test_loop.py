"""The loop on a toy task: one weight, whose gradient is the batch's value."""

import dataclasses
import os
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxcap.config import Training
from jaxcap.errors import JaxcapError
from jaxcap.training import memory, progress
from jaxcap.training.devices import Devices
from jaxcap.training.learner import Learner
from jaxcap.training.loop import Loop
from jaxcap.training.stage import Stage
from tests.support import log_rows, read_json

START = {"w": np.ones((1, 2), np.float32)}


def toy(value_at=lambda step: 1.0, scores=None, **changes):
    defaults = {"steps": 12, "validate_every": 3, "log_every": 2, "learning_rate": 0.1, "warmup_steps": 0}
    settings, devices = Training(**defaults | changes), Devices()

    def loss(params, shared, batch, key, epoch):
        return {"loss": ((params["model"]["w"] ** 2).sum() * batch.sum(), jnp.float32(len(batch)))}

    def batches(start, stop):
        for step in range(start, stop):
            yield devices.split(np.full(4, value_at(step), np.float32))

    def validate(weights):
        score = next(scores) if scores else -float(weights["w"].sum())
        return {"cider": score, "bleu4": -score}

    learner = Learner(loss, settings, 6, 0)
    return Stage(
        "toy", settings, 6, 4, learner.first_state, devices.map_update(learner.update), (), batches,
        lambda size: devices.split_shapes(jax.ShapeDtypeStruct((size,), np.float32)), validate,
    )  # fmt: skip


def run(folder, *stages, profile=False):
    folder.mkdir(exist_ok=True)
    return Loop(folder, Devices(), on_commit=lambda: None, profile=profile).run(stages, START)["w"]


def record(folder):
    return read_json(folder / "progress.json")["stages"][-1]


def test_the_update_is_optaxs_clipped_adamw_under_a_running_mean(tmp_path):
    settings = {"clip_norm": 4.0, "weight_decay": 0.3, "warmup_steps": 4, "decay": 0.5, "average": 0.4}
    actual = run(tmp_path, dataclasses.replace(toy(lambda step: step % 3 + 0.5, **settings), validate=None))
    adamw = optax.adamw(lambda step: 0.1 * min((step + 1) / 4, 1) * 0.5 ** (step / 6), weight_decay=0.3)
    optimiser = optax.chain(optax.clip_by_global_norm(4.0), adamw)
    weights = mean = START["w"]
    state = optimiser.init(weights)
    for step in range(12):
        change, state = optimiser.update(2 * weights * (step % 3 + 0.5), state, weights)
        weights = weights + change
        mean = mean + (1 - min(0.4, (step + 1) / (step + 10))) * (weights - mean)
    np.testing.assert_allclose(actual, mean, rtol=1e-5)


def test_plain_sgd_steps_against_the_gradient(tmp_path):
    stage = toy(optimizer="sgd", decay=1, average=0)
    np.testing.assert_allclose(run(tmp_path, stage), START["w"] * (1 - 0.1 * 2) ** 12, rtol=1e-5)


def test_a_running_mean_follows_its_tally_and_reaches_the_loss():
    def loss(params, shared, batch, key, epoch):
        one = jnp.float32(1)
        return {
            "loss": (params["model"]["w"].sum(), one),
            "x": (batch.sum(), 2 * one),
            "seen": (params["x"], one),
        }

    learner = Learner(loss, Training(), 6, 0, running={"x": 0.9})
    state, update, seen = learner.first_state(START), Devices().map_update(learner.update), []
    for value in (4.0, 14.0, 0.0):
        state, tallies = update(state, (), np.full(2, value, np.float32))
        seen.append(float(tallies["seen"][0]))
    assert seen == pytest.approx([0, 4, 5])


@pytest.mark.parametrize(("metric", "best"), [("cider", "best-toy-6"), ("bleu4", "best-toy-9")])
def test_the_best_checkpoint_follows_its_metric(tmp_path, metric, best):
    run(tmp_path, toy(scores=iter([2.0, 5.0, 1.0, 3.0]), metric=metric))
    assert record(tmp_path)["result"] == best
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {best, "latest-toy-12"}


def test_patience_ends_a_stage_and_more_of_it_goes_on(tmp_path):
    scores = iter([2.0, 5.0, 1.0, 3.0, 9.0, 1.0])
    run(tmp_path, toy(scores=scores, steps=18, patience=2))
    assert record(tmp_path)["step"] == 12
    run(tmp_path, toy(scores=scores, steps=18, patience=3))
    assert (record(tmp_path)["step"], record(tmp_path)["result"]) == (18, "best-toy-15")


def test_more_patience_does_not_reopen_a_stage_that_has_handed_over(tmp_path):
    def stages(patience, later):
        second = toy(scores=iter(later), steps=18, patience=patience)
        return toy(scores=iter([2.0, 1.0]), steps=18, patience=patience), dataclasses.replace(
            second, name="next"
        )

    run(tmp_path, *stages(1, [3.0, 1.0]))
    run(tmp_path, *stages(2, [1.0]))
    assert [stage["step"] for stage in read_json(tmp_path / "progress.json")["stages"]] == [6, 9]


def test_nan_stops_the_run_names_the_step_and_keeps_the_checkpoint(tmp_path):
    with pytest.raises(JaxcapError, match=r"(?s)step 7:.*latest-toy-6 is kept"):
        run(tmp_path, toy(lambda step: np.nan if step == 6 else 1.0))
    assert np.isfinite(progress.best_weights(tmp_path)["w"]).all()


@pytest.mark.parametrize(
    ("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_first_and_the_resumed_run_equals_an_unbroken_one(tmp_path, number, stop):
    def value_at(step):
        if step == 6:
            os.kill(os.getpid(), number)
        return 1.0

    with pytest.raises(stop):
        run(tmp_path / "broken", toy(), toy(value_at))
    assert record(tmp_path / "broken")["step"] == 7
    np.testing.assert_array_equal(
        run(tmp_path / "broken", toy(), toy()), run(tmp_path / "whole", toy(), toy())
    )
    assert log_rows(tmp_path / "broken") == log_rows(tmp_path / "whole")


def test_a_batch_too_large_for_memory_names_one_that_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda devices: 2 << 20)
    with pytest.raises(JaxcapError, match=r"Use --train.batch_size=\d+") as refused:
        run(tmp_path, dataclasses.replace(toy(), batch_size=10**6))
    size = int(str(refused.value).rpartition("=")[2].strip("."))
    assert 1000 < size < 10**6
    assert run(tmp_path, dataclasses.replace(toy(), batch_size=size)).max() < 1


def test_the_profile_flag_writes_a_trace(tmp_path):
    run(tmp_path, toy(), profile=True)
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))
