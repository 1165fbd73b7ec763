"""A run's whole decoding, weights included, as one `jax.export` artefact."""

import dataclasses
import importlib.resources
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxcap.config import LONGEST_SENTENCE, Decoding
from jaxcap.decoding.search import search
from jaxcap.errors import JaxcapError
from jaxcap.nn.precision import use_precision
from jaxcap.tasks.aesthetics.run import CriticRun
from jaxcap.tasks.captioning.run import CaptionRun
from jaxcap.tasks.run import Run
from jaxcap.tasks.writing.writer import standardised
from jaxcap.training.devices import Devices

Decode = Callable[[Array], Any]
"""From a batch of one to its beams."""


def standalone_files(run: Run) -> dict[str, bytes]:
    if run.config.task not in ("captioning", "aesthetics", "translation") or run.config.features:
        raise JaxcapError(
            "--standalone is for captioners and critics of photographs, and for supervised translators.\n"
            "Any other run needs jaxcap to prepare its input. Leave the flag out."
        )
    decode, shape = _of_pixels(run) if isinstance(run, CaptionRun) else _of_tokens(run)

    def best(source: Array) -> tuple[Array, Array]:
        with use_precision("float32"):
            beams = decode(source[None])
        return beams.tokens[0, 0], beams.scores[0, 0]

    artefact = jax.export.export(jax.jit(best), platforms=("cpu", "cuda", "tpu"))(shape)
    script = importlib.resources.files(__package__) / "decode.py"
    return {"decoder.jaxexport": bytes(artefact.serialize()), "decode.py": script.read_bytes()}


def _of_tokens(run: Run) -> tuple[Decode, jax.ShapeDtypeStruct]:
    settings = dataclasses.replace(
        run.config.decode, max_length=run.config.decode.max_length or LONGEST_SENTENCE
    )
    return lambda source: _searched(run, source, settings), jax.ShapeDtypeStruct(
        (LONGEST_SENTENCE,), jnp.int32
    )


def _of_pixels(run: CaptionRun) -> tuple[Decode, jax.ShapeDtypeStruct]:
    encoder, settings = run._trained.encoder, run._trained.decoding(run.config)

    def decode(pixels: Array) -> Any:
        features = encoder.apply(encoder.params, pixels).reshape(1, -1, encoder.feature_shape[-1])
        if not isinstance(run, CriticRun):
            return _searched(run, standardised(features, run._writer.scaling), settings)
        critic = run._writer_for(run.config.replace({"precision": "float32"}))
        criticiser = run._criticiser(critic, settings, Devices(jax.local_devices()[:1]), critic.parts[-1])
        weights = jax.tree.map(jnp.asarray, run._weights)
        return criticiser.on_device((weights, critic.scaling), (features, jnp.zeros(1, int))).beams

    side = encoder.module.image_size
    return decode, jax.ShapeDtypeStruct((side, side, 3), jnp.uint8)


def _searched(run: Run, source: Array, settings: Decoding) -> Any:
    writer = run._writer
    if settings.hard_attention:
        writer = dataclasses.replace(writer, model=writer.model.clone(decodes_hard=True))
    model = writer.bind(jax.tree.map(jnp.asarray, run._weights))
    return search(model.stepper(), *model.encode(source), jnp.zeros(1, int), settings)
