"""A critic: the aspects' scorer, one captioner or one for each aspect, and perhaps their fusion."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.config import Config, Critique
from jaxcap.errors import JaxcapError
from jaxcap.models.critics import AspectFusion, AspectScorer
from jaxcap.nn.bound import Bound, blank_source, for_vocabulary, initial_params
from jaxcap.nn.decoder import Readout
from jaxcap.nn.linear import Params
from jaxcap.objectives.critiques import drafted
from jaxcap.tasks.captioning import trained
from jaxcap.tasks.run_folder import ASPECTS
from jaxcap.tasks.writing.writer import Writer

log = logging.getLogger(__name__)

FILES = (*trained.FILES, ASPECTS)
SCORER, CAPTIONERS, FUSION = "scorer", "captioners", "fusion"
"""The parts of its weights, and the stages that train them."""


@dataclasses.dataclass(frozen=True)
class Critic(Writer):
    """Its `model` is the captioner."""

    settings: Critique
    aspects: tuple[str, ...]

    @classmethod
    def of(cls, config: Config, files: Sequence[bytes]) -> "Critic":
        assert isinstance(config.objective, Critique)
        plain = vars(trained.captioner_of(config, files))
        return cls(**plain, settings=config.objective, aspects=tuple(json.loads(files[2])))

    @property
    def parts(self) -> tuple[str, ...]:
        return (SCORER, CAPTIONERS, FUSION)[: 2 + (self.settings.method == "fusion")]

    @property
    def captioner_count(self) -> int:
        return 1 if self.settings.method == "pooled" else len(self.aspects)

    @property
    def scorer(self) -> AspectScorer:
        return AspectScorer(len(self.aspects), self.settings.scorer_width, self.model.dropout)

    def captioners(self, weights: Params) -> Bound:
        return self.bind(weights[CAPTIONERS])

    def fusion(self, weights: Params) -> Bound:
        model = AspectFusion(width=self.settings.fusion_width, dropout=self.model.dropout)
        return Bound(
            for_vocabulary(model, len(self.vocabulary)), weights.get(FUSION, {}), len(self.vocabulary)
        )

    def first_weights(self, seed: int, source_shape: tuple[int, ...]) -> Params:
        def first(key: Any) -> Params:
            keys, blank = jax.random.split(key, 2 + self.captioner_count), blank_source(source_shape)
            weights = {
                SCORER: self.scorer.init(keys[0], blank)["params"],
                CAPTIONERS: jax.vmap(lambda key: initial_params(self.sized_model, key, source_shape))(
                    keys[2:]
                ),
            }
            if FUSION in self.parts:
                shapes = jax.eval_shape(lambda: drafted(self.captioners(weights), blank, 1)[0])
                weights[FUSION] = initial_params(
                    self.fusion({}).model, keys[1], jax.tree.map(jnp.ones_like, shapes)
                )
            return weights

        return jax.jit(first)(jax.random.key(seed))

    def readout_shapes(self, source_shape: tuple[int, ...]) -> Readout:
        plain = Writer(self.model, self.vocabulary, self.scaling, self.language, self.precision)
        return plain.readout_shapes(source_shape)

    def started_from(self, fresh: Params, parent: Writer, weights: Params) -> Params:
        """Every captioner starts as the parent's, and the words that it lacks keep their fresh weights."""
        if not isinstance(parent, Critic):
            weights = {CAPTIONERS: jax.tree.map(lambda leaf: leaf[None], weights)}
        elif parent.aspects != self.aspects or parent.captioner_count > self.captioner_count:
            raise JaxcapError(
                f"--init_from has {parent.captioner_count} captioners for {', '.join(parent.aspects)}. "
                "Start from a captioning run, or from a critic with these aspects and no more captioners."
            )

        def overlaid(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            new = np.array(new)
            new[(slice(None), *map(slice, old.shape[1:]))] = old
            return new

        if isinstance(parent, Critic):
            log.info("--init_from gives the captioners. The scorer, and any fusion, start afresh")
        return fresh | {CAPTIONERS: jax.tree.map(overlaid, fresh[CAPTIONERS], weights[CAPTIONERS])}
