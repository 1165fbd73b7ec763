"""A decoder with its weights: teacher forcing for losses, and single steps for search."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxcap.nn import noise
from jaxcap.nn.decoder import NOISE, Decoder, Readout
from jaxcap.nn.linear import CALLS, KNOWN, TAPS, Params, frozen, install_taps, sown_products
from jaxcap.tokens import IMPOSSIBLE, PAD, START

MATRIX_UNIT = 128
Source = Float[Array, "sources positions channels"] | Int[Array, "sources positions"] | tuple[Any, Array]
"""Features of images, tokens of sentences to translate, or any source together with its mask."""
Seeds = UInt32[Array, "sources sentences"] | None
"""Each sentence's dropout seed, or None for no dropout."""


class Record(NamedTuple):
    """The products that a rollout made in each of the model's methods, at one time or stacked over time."""

    embed: Params
    step: Params
    readout: Params
    logits: Float[Any, "*time sources sentences vocabulary"]


def padded_size(words: int) -> int:
    return -(-words // MATRIX_UNIT) * MATRIX_UNIT


def for_vocabulary(model: Any, words: int) -> Any:
    return model.clone(vocabulary_size=padded_size(words))


def blank_source(shape: tuple[int, ...]) -> Array:
    """A batch of one: tokens for a shape of `positions`, and features for `positions channels`."""
    return jnp.full((1, *shape), START) if len(shape) == 1 else jnp.zeros((1, *shape))


def initial_params(model: Decoder, key: PRNGKeyArray, source_shape: tuple[Any, ...]) -> Params:
    """In place of a shape it takes one source, together with its mask."""
    is_shape = isinstance(source_shape[0], int)
    source = (blank_source(source_shape), jnp.ones((1, source_shape[0]), bool)) if is_shape else source_shape

    def use_every_layer(model: Decoder) -> None:
        memory, state = model.encode(*source)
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

    def encode(self, source: Source, seeds: UInt32[Array, " sources"] | None = None) -> tuple[Any, Any]:
        """A position that holds PAD or NaN is padding, as after the last of an image's own regions."""
        if isinstance(source, tuple):
            return self._call("encode", seeds, *source)[0]
        if source.ndim == 2:
            return self._call("encode", seeds, source, source != PAD)[0]
        mask = ~jnp.isnan(source[..., 0])
        return self._call("encode", seeds, jnp.where(mask[..., None], source, 0), mask)[0]

    def logits(self, features: Float[Array, "tokens width"]) -> Float[Array, "tokens vocabulary"]:
        logits, _ = self._call("logits", None, features)
        ids = jnp.arange(logits.shape[-1])
        return logits + jnp.where((ids == PAD) | (ids == START) | (ids >= self.words), IMPOSSIBLE, 0)

    def penalty(self, readout: Readout, mask: Array) -> Float[Array, "sources sentences"]:
        return self._call("penalty", None, readout, mask)[0]

    def teacher_force(
        self,
        memory: Any,
        state: Any,
        tokens: Int[Array, "time sources sentences"],
        seeds: Seeds = None,
        record: Record | None = None,
    ) -> Readout:
        """The readout at each time, given the `tokens` before that time.

        `record` comes from the rollout that chose these tokens under these seeds, and spares its products.
        """
        steps, _, sentences = tokens.shape
        known = record or Record({}, {}, {}, None)
        timed = None if seeds is None else noise.derive(seeds, jnp.arange(steps)[:, None, None])
        previous = jnp.concatenate([jnp.full_like(tokens[:1], START), tokens[:-1]])
        xs, _ = self._call("embed", timed, previous, known=known.embed)
        state = repeat_state(state, sentences)

        _, products = jax.eval_shape(lambda: self._call("step", None, memory, state, _first(xs)))
        params, taps = install_taps(self.params, products, steps)
        tapped = dataclasses.replace(self, params=params)

        def step(state: Any, inputs: tuple[Any, Seeds, Params, Params]) -> tuple[Any, Any]:
            x, seeds, taps, known = inputs
            return tapped._call("step", seeds, memory, state, x, taps=taps, known=known)[0]

        _, outputs = lax.scan(step, state, (xs, timed, taps, known.step))
        return self._call("readout", timed, memory, outputs, known=known.readout)[0]

    def stepper(self, seeds: Seeds = None) -> Callable[[Any, Any, Array, Array], tuple[Any, Array]]:
        """`advance(memory, state, previous tokens, time) -> (state, logits)`, with no gradient.

        Given the same seeds, it drops the same units as `teacher_force`.
        """
        advance = self._recorded_step(seeds)

        def plain(memory: Any, state: Any, tokens: Array, time: Array) -> tuple[Any, Array]:
            state, record = advance(memory, state, tokens, time)
            return state, record.logits

        return plain

    def recording_stepper(
        self, seeds: UInt32[Array, "sources sentences"], memory: Any, state: Any, steps: int, kept: int
    ) -> tuple[Callable[[Any, Any, Array, Array], tuple[Any, Array]], tuple[Any, Record]]:
        """As `stepper`, with its first state: `state`, and a record of the first `kept` sentences."""
        advance = self._recorded_step(seeds)

        def kept_part(leaf: Array) -> Array:
            return leaf[:, :kept] if leaf.shape[:2] == seeds.shape else leaf

        def recording(memory: Any, both: tuple[Any, Record], tokens: Array, time: Array) -> tuple[Any, Array]:
            state, now = advance(memory, both[0], tokens, time)
            record = jax.tree.map(lambda past, leaf: past.at[time].set(kept_part(leaf)), both[1], now)
            return (state, record), now.logits

        first = (memory, state, jnp.full(seeds.shape, START), jnp.int32(0))
        shapes = jax.eval_shape(lambda: jax.tree.map(kept_part, advance(*first)[1]))
        return recording, (state, jax.tree.map(lambda leaf: jnp.zeros((steps, *leaf.shape)), shapes))

    def _recorded_step(self, seeds: Seeds) -> Callable[[Any, Any, Array, Array], tuple[Any, Record]]:
        fixed = dataclasses.replace(self, params=frozen(self.params))

        def advance(
            memory: Any, state: Any, tokens: Int[Array, "sources sentences"], time: Int[Array, ""]
        ) -> tuple[Any, Record]:
            now = None if seeds is None else noise.derive(seeds, time)
            x, embedded = fixed._call("embed", _stacked(now), tokens[None])
            (state, output), stepped = fixed._call("step", now, memory, state, _first(x))
            readout, read = fixed._call("readout", _stacked(now), memory, _stacked(output))
            logits = fixed.logits(readout.features.reshape(tokens.size, -1)).reshape(*tokens.shape, -1)
            return state, Record(_first(embedded), stepped, _first(read), logits)

        return advance

    def _call(
        self,
        method: str,
        seeds: Array | None,
        *arguments: Any,
        taps: Params | None = None,
        known: Params | None = None,
    ) -> tuple[Any, Params]:
        """The method's result, and its layers' products."""
        variables = {"params": self.params, TAPS: taps or {}, KNOWN: known or {}}
        variables[NOISE] = {} if seeds is None else {"seeds": seeds}
        result, sown = self.model.apply(variables, *arguments, method=method, mutable=CALLS)
        return result, sown_products(sown)


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], tree)


def _stacked(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[None], tree)
