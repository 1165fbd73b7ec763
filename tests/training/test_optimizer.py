import jax
import numpy as np
import optax
import pytest

from jaxcap.config import Training
from jaxcap.training.optimizer import MODEL, optimizer


@pytest.mark.parametrize("stacked", [(), (3,), (1,)])
def test_only_matrices_decay(stacked):
    shapes = {
        "matrix": (4, 5),
        "kernel": (1, 1, 4, 5),
        "bias": (5,),
        "scorer": (5,),
        "biases": (2, 5),
        "token": (1, 1, 5),
    }
    params = {MODEL: {"layer": {name: np.ones(stacked + shape) for name, shape in shapes.items()}}}
    adamw = optimizer(Training(weight_decay=0.1), optax.constant_schedule(1), {MODEL: 1.0}, 1, len(stacked))
    updates, _ = adamw.update(jax.tree.map(np.zeros_like, params), adamw.init(params), params)
    assert {name for name, update in updates[MODEL]["layer"].items() if update.any()} == {"matrix", "kernel"}
