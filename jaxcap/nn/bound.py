"""A decoder with its weights: teacher forcing for losses, and single steps for search."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxcap.nn import noise
from jaxcap.nn.decoder import NOISE, Decoder, Readout
from jaxcap.nn.linear import CALLS, TAPS, Params, frozen, install_taps
from jaxcap.tokens import IMPOSSIBLE, PAD, START

MATRIX_UNIT = 128
Seeds = UInt32[Array, "sources sentences"] | None
"""Each sentence's dropout seed, or None for no dropout."""


def for_vocabulary(model: Decoder, words: int) -> Decoder:
    return model.clone(vocabulary_size=-(-words // MATRIX_UNIT) * MATRIX_UNIT)


def initial_params(model: Decoder, key: PRNGKeyArray, source_shape: tuple[int, ...]) -> Params:
    def use_every_layer(model: Decoder) -> None:
        memory, state = model.encode(jnp.zeros((1, *source_shape)), jnp.ones((1, source_shape[0]), bool))
        x = model.embed(jnp.full((1, 1, 1), START))
        _, output = model.step(memory, repeat_state(state, 1), _first(x))
        readout = model.readout(memory, _stacked(output))
        model.penalty(readout, jnp.ones((1, 1, 1), bool))
        logits = model.logits(readout.features[0, 0])
        if logits.shape != (1, model.vocabulary_size):
            raise ValueError(f"logits gives {logits.shape[-1]} columns, and must give self.vocabulary_size")

    return dict(model.init(key, method=use_every_layer)["params"])


def repeat_state(state: Any, sentences: int) -> Any:
    """Gives a first state its `sentences` axis."""
    return jax.tree.map(lambda leaf: jnp.repeat(leaf[:, None], sentences, axis=1), state)


@dataclasses.dataclass(frozen=True)
class Bound:
    model: Decoder
    params: Params
    words: int
    """The vocabulary's true size."""

    def encode(
        self,
        source: Float[Array, "sources positions channels"],
        seeds: UInt32[Array, " sources"] | None = None,
    ) -> tuple[Any, Any]:
        return self._call("encode", seeds, source, jnp.ones(source.shape[:2], bool))

    def logits(self, features: Float[Array, "tokens width"]) -> Float[Array, "tokens vocabulary"]:
        logits = self._call("logits", None, features)
        ids = jnp.arange(logits.shape[-1])
        return logits + jnp.where((ids == PAD) | (ids == START) | (ids >= self.words), IMPOSSIBLE, 0)

    def penalty(self, readout: Readout, mask: Array) -> Float[Array, "sources sentences"]:
        return self._call("penalty", None, readout, mask)

    def teacher_force(
        self, memory: Any, state: Any, tokens: Int[Array, "time sources sentences"], seeds: Seeds = None
    ) -> Readout:
        """The readout at each time, given the `tokens` before that time."""
        steps, _, sentences = tokens.shape
        timed = None if seeds is None else noise.derive(seeds, jnp.arange(steps)[:, None, None])
        xs = self._call("embed", timed, jnp.concatenate([jnp.full_like(tokens[:1], START), tokens[:-1]]))
        state = repeat_state(state, sentences)

        def linear_calls(params: Params, *inputs: Any) -> Params:
            _, sown = self.model.apply({"params": params}, *inputs, method="step", mutable=CALLS)
            return dict(sown.get(CALLS, {}))

        calls = jax.eval_shape(linear_calls, self.params, memory, state, _first(xs))
        params, taps = install_taps(self.params, calls, steps)
        tapped = dataclasses.replace(self, params=params)

        def step(state: Any, inputs: tuple[Any, Seeds, Params]) -> tuple[Any, Any]:
            x, seeds, taps = inputs
            return tapped._call("step", seeds, memory, state, x, taps=taps)

        _, outputs = lax.scan(step, state, (xs, timed, taps))
        return self._call("readout", timed, memory, outputs)

    def stepper(self, seeds: Seeds = None) -> Callable[[Any, Any, Array, Array], tuple[Any, Array]]:
        """`advance(memory, state, previous tokens, time) -> (state, logits)`, with no gradient.

        Given the same seeds, it drops the same units as `teacher_force`.
        """
        fixed = dataclasses.replace(self, params=frozen(self.params))

        def advance(
            memory: Any, state: Any, tokens: Int[Array, "sources sentences"], time: Int[Array, ""]
        ) -> tuple[Any, Float[Array, "sources sentences vocabulary"]]:
            now = None if seeds is None else noise.derive(seeds, time)
            x = fixed._call("embed", _stacked(now), tokens[None])
            state, output = fixed._call("step", now, memory, state, _first(x))
            features = fixed._call("readout", _stacked(now), memory, _stacked(output)).features
            return state, fixed.logits(features.reshape(tokens.size, -1)).reshape(*tokens.shape, -1)

        return advance

    def _call(self, method: str, seeds: Array | None, *arguments: Any, taps: Params | None = None) -> Any:
        variables = {
            "params": self.params,
            TAPS: taps or {},
            NOISE: {} if seeds is None else {"seeds": seeds},
        }
        return self.model.apply(variables, *arguments, method=method)


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], tree)


def _stacked(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[None], tree)
