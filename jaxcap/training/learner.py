"""From a loss to an update: the gradient, its one sum over devices, the optimiser and running means."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxcap.config import Training
from jaxcap.training.devices import AXIS

Tree = dict[str, Any]
Tallies = dict[str, tuple[Float[Array, ""], Float[Array, ""]]]


@dataclasses.dataclass(frozen=True)
class Helper:
    """Weights that are trained beside the model at a fixed rate of their own, such as a learned baseline."""

    params: Tree
    rate: float


@dataclasses.dataclass(frozen=True)
class Learner:
    loss: Callable[[Tree, Any, Any, PRNGKeyArray, Float[Array, ""]], Tallies]
    """Of the parameters, shared arrays, a batch, a key and the epoch.

    The parameters are under "model" and each helper's name, with each running mean under its tally's.
    Beside them are the "step" and any "teacher".
    """
    settings: Training
    steps_per_epoch: int
    seed: int
    helpers: Mapping[str, Helper] = dataclasses.field(default_factory=dict)
    running: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The tallies of which the loss needs a running mean, and each one's decay."""
    own_rates: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """Layers of the model that start from another rate, and then follow the same schedule."""
    renews_teacher: Callable[[Int[Array, ""]], Bool[Array, ""]] | None = None
    """For a loss that needs a frozen copy of the weights: whether a step starts with a fresh one."""
    only: str | None = None
    """The one part of the weights to train. The loss finds the others under "frozen"."""

    def first_state(self, weights: Tree) -> Tree:
        """Plain dictionaries, so that a checkpoint's layout depends on no library's classes."""
        frozen = {name: tree for name, tree in weights.items() if self.only not in (None, name)}
        weights = {name: tree for name, tree in weights.items() if name not in frozen}
        params = {"model": weights} | {name: helper.params for name, helper in self.helpers.items()}
        state = {"step": np.zeros((), np.int32), "params": params} | ({"frozen": frozen} if frozen else {})
        if self.settings.optimizer == "adamw":
            zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), params)
            state["moments"] = {"first": zeros, "second": zeros}
        if self.running:
            state["running"] = {name: np.zeros((), np.float32) for name in self.running}
        if self.renews_teacher:
            state["teacher"] = weights
        return state | ({"average": weights} if self.settings.average else {})

    def rate(self, step: Int[Array, ""], layer: str = "") -> Float[Array, ""]:
        """It does not depend on the run's length, so a run that is extended equals a longer one."""
        warmth = jnp.minimum((step + 1) / max(self.settings.warmup_steps, 1), 1)
        first = self.own_rates.get(layer, self.settings.learning_rate)
        return first * warmth * self.settings.decay ** (step / self.steps_per_epoch)

    def update(self, state: Tree, shared: Any, batch: Any) -> tuple[Tree, Tallies]:
        """One step on one device's part of the batch."""
        settings, step, params = self.settings, state["step"], state["params"]
        key = jax.random.fold_in(jax.random.key(self.seed), step)
        fixed = state.get("running", {}) | {
            name: state[name] for name in ("step", "teacher", "frozen") if name in state
        }

        def summed_loss(params: Tree) -> tuple[Float[Array, ""], Tallies]:
            tallies = self.loss(params | fixed, shared, batch, key, step / self.steps_per_epoch)
            return tallies["loss"][0], jax.tree.map(jnp.float32, tallies)

        gradients, tallies = jax.grad(summed_loss, has_aux=True)(params)
        if lax.axis_size(AXIS) > 1:  # on one device the sum would still copy every gradient
            gradients, tallies = lax.psum((gradients, tallies), AXIS)
        count = jnp.maximum(tallies["loss"][1], 1)
        norm = optax.tree.norm(gradients["model"]) / count
        clip = settings.clip_norm / jnp.maximum(norm, settings.clip_norm) if settings.clip_norm else 1
        gradients = {
            name: optax.tree.scale((clip if name == "model" else 1) / count, tree)
            for name, tree in gradients.items()
        }
        after, directions = {"step": step + 1}, gradients
        if settings.optimizer == "adamw":
            moments = optax.ScaleByAdamState(step, state["moments"]["first"], state["moments"]["second"])
            directions, moments = optax.scale_by_adam().update(gradients, moments)
            after["moments"] = {"first": moments.mu, "second": moments.nu}

        def moved(path: tuple[Any, ...], weight: Array, direction: Array) -> Array:
            if path[0].key != "model":
                return weight - self.helpers[path[0].key].rate * direction
            decay = settings.weight_decay * (weight.ndim > 1)
            return weight - self.rate(step, path[1].key) * (direction + decay * weight)

        after["params"] = params = jax.tree.map_with_path(moved, params, directions)
        for name, decay in self.running.items():
            kept, mean = decay * (step > 0), tallies[name][0] / jnp.maximum(tallies[name][1], 1)
            after.setdefault("running", {})[name] = kept * state["running"][name] + (1 - kept) * mean
        if settings.average:
            # The memory starts short, or the random first weights would linger.
            kept = jnp.minimum(settings.average, (step + 1) / (step + 10))
            after["average"] = optax.incremental_update(params["model"], state["average"], 1 - kept)
        if self.renews_teacher:
            after["teacher"] = optax.tree.where(
                self.renews_teacher(step + 1), weights_of(after), state["teacher"]
            )
        if "frozen" in state:
            after["frozen"] = state["frozen"]
        one = jnp.float32(1)
        return after, tallies | {"gradient_norm": (norm, one), "learning_rate": (self.rate(step), one)}


def weights_of(state: Tree) -> Tree:
    """The weights that are scored and kept."""
    return state.get("frozen", {}) | (state.get("average") or state["params"]["model"])
