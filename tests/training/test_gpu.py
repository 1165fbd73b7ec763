"""A GPU trains and decodes as the CPU does. Dropout and sampling draw the same numbers on both."""

import os
import shutil

import pytest

from jaxcap import experiment
from jaxcap.experiment_files import built_in_experiments
from tests.support import finish, log_rows, read_json, start

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="There is no GPU")]
ON_GPU = {"JAX_PLATFORMS": "cuda,cpu", "XLA_FLAGS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def train_on_both(name, precision, folder):
    """The GPU's run at this precision, and the CPU's in float32."""
    # Adam would turn a gradient that is only rounding error into a full step.
    flags = [f"--exp={name}", "--train.steps=4", "--train.log_every=1"]
    flags += ["--train.optimizer=sgd", "--train.learning_rate=0.1"]
    if experiment(name).pretrains:
        flags += ["--pretrain.learning_rate=0.1"]
    gpu, cpu, variables = folder / "gpu", folder / "cpu", ON_GPU | {"PATH": os.environ["PATH"]}
    log = finish(start(*flags, f"--precision={precision}", f"--workdir={gpu}", env=variables)).err
    assert "x NVIDIA" in log
    finish(start(*flags, "--precision=float32", f"--workdir={cpu}"))
    return gpu, cpu


@pytest.mark.parametrize("name", built_in_experiments())
def test_float32_gives_the_cpus_losses_gradient_norms_and_scores(name, tmp_path):
    runs = train_on_both(name, "float32", tmp_path)
    for row, expected in zip(*map(log_rows, runs), strict=True):
        assert row.pop("stage") == expected.pop("stage")
        assert row == pytest.approx(expected, rel=2e-3, abs=1e-4)
    found, expected = (read_json(run / "results.json")["test"] for run in runs)
    scores = {name: score for name, score in expected.items() if isinstance(score, float)}
    assert scores and {name: found[name] for name in scores} == pytest.approx(scores, abs=0.2)


@pytest.mark.parametrize("name", ["att2in", "transformer"])
def test_bfloat16_stays_close(name, tmp_path):
    """Additive attention and the Transformer's layers have code of their own for it."""
    for row, expected in zip(*map(log_rows, train_on_both(name, "bfloat16", tmp_path)), strict=True):
        for figure in expected.keys() & {"loss", "gradient_norm"}:
            assert row[figure] == pytest.approx(expected[figure], rel=0.02)
