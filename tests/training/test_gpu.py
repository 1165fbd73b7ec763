"""A GPU trains and decodes as the CPU does. Dropout and sampling draw the same numbers on both."""

import os
import shutil

import pytest

from jaxcap import experiment
from jaxcap.experiment_files import built_in_experiments
from tests.support import finish, log_rows, read_json, start

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="There is no GPU")]
ON_GPU = {"JAX_PLATFORMS": "cuda", "XLA_FLAGS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@pytest.mark.parametrize("name", built_in_experiments())
def test_a_gpu_gives_the_cpus_losses_gradient_norms_and_scores(name, tmp_path):
    # Adam would turn a gradient that is only rounding error into a full step.
    flags = [f"--exp={name}", "--precision=float32", "--train.steps=4", "--train.log_every=1"]
    flags += ["--train.optimizer=sgd", "--train.learning_rate=0.1"]
    if experiment(name).pretrains:
        flags += ["--pretrain.learning_rate=0.1"]
    gpu = start(*flags, f"--workdir={tmp_path}/gpu", env=ON_GPU | {"PATH": os.environ["PATH"]})
    assert "x NVIDIA" in finish(gpu).err
    finish(start(*flags, f"--workdir={tmp_path}/cpu"))
    for row, expected in zip(log_rows(tmp_path / "gpu"), log_rows(tmp_path / "cpu"), strict=True):
        assert row.pop("stage") == expected.pop("stage")
        assert row == pytest.approx(expected, rel=2e-3, abs=1e-4)
    found, expected = (read_json(tmp_path / run / "results.json")["test"] for run in ("gpu", "cpu"))
    scores = {name: score for name, score in expected.items() if isinstance(score, float)}
    assert scores and {name: found[name] for name in scores} == pytest.approx(scores, abs=0.2)
