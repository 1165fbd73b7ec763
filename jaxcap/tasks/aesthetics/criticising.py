"""From images' features to their critiques, on all devices."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcap.config import Decoding
from jaxcap.decoding.beam import Beams
from jaxcap.decoding.search import search
from jaxcap.nn.bound import Bound
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.objectives.critiques import drafted, for_each
from jaxcap.tasks.aesthetics.critic import CAPTIONERS, FUSION, SCORER, Critic
from jaxcap.tasks.writing.searching import Member, Sentence, batch_size, spelt_beams
from jaxcap.tasks.writing.writer import standardised
from jaxcap.training.devices import Devices


class Verdict(NamedTuple):
    scores: list[float]
    """Each aspect's."""
    sentences: list[str]
    """Each aspect's, if it has a captioner."""
    critiques: list[Sentence]
    """Best first. After fusion, the first one's attention has a column for each aspect."""


class _Found(NamedTuple):
    scores: Float[Array, "images aspects"]
    sentences: Int[Array, "images aspects length"] | None = None
    beams: Beams | None = None
    attention: Float[Array, "images length aspects"] | None = None


@dataclasses.dataclass
class Criticiser:
    critic: Critic
    settings: Decoding
    draft_length: int
    """Of the sentences that fusion reads. It is the same as in training, whatever the search's limit is."""
    devices: Devices
    last_part: str
    """The parts after this one are not run."""

    def __post_init__(self) -> None:
        self._compiled: Callable[[Any, Any], _Found] = self.devices.map_examples(self.on_device)

    def __call__(self, member: Member, count: int, first_position: int = 0) -> Iterator[Verdict]:
        critic, devices = self.critic, self.devices
        size, shared = self.batch_size(count), (member.weights, devices.replicate(critic.scaling))
        lowest, highest = critic.settings.lowest_score, critic.settings.highest_score
        for start in range(0, count, size):
            rows = devices.share(np.minimum(np.arange(start, start + size, dtype=np.int32), count - 1))
            batch = devices.split((member.sources_of(rows), first_position + rows))
            found = devices.gather(self._compiled(shared, batch))
            for row in range(min(size, count - start)):
                own = jax.tree.map(lambda leaf: leaf[row], found)  # noqa: B023 (it is called at once)
                yield Verdict(
                    (lowest + (highest - lowest) * own.scores).tolist(),
                    [] if own.sentences is None else list(map(critic.text, own.sentences)),
                    [] if own.beams is None else spelt_beams(critic, own.beams, own.attention),
                )

    def batch_size(self, count: int) -> int:
        return batch_size(count, self.settings, self.devices, self.critic.captioner_count)

    def on_device(self, shared: tuple[Params, Any], batch: tuple[Array, Array]) -> _Found:
        (weights, scaling), critic = shared, self.critic
        source = standardised(batch[0], scaling)

        def searched(model: Bound, source: Any) -> Beams:
            return search(model.stepper(), *model.encode(source), batch[1], self.settings)

        with use_precision(critic.precision):
            scores: Any = critic.scorer.apply({"params": weights[SCORER]}, source)
            if self.last_part == CAPTIONERS:
                beams = for_each(critic.captioners(weights), lambda captioner: searched(captioner, source))
                is_pooled = critic.settings.method == "pooled"
                chosen = (0 if is_pooled else scores.argmax(1), jnp.arange(len(source)))
                sentences = None if is_pooled else beams.tokens[:, :, 0].swapaxes(0, 1)
                return _Found(scores, sentences, jax.tree.map(lambda leaf: leaf[chosen], beams))
            if self.last_part == FUSION:
                drafts, sentences = drafted(critic.captioners(weights), source, self.draft_length)
                fusion = critic.fusion(weights)
                beams = searched(fusion, drafts)
                looked: Any = fusion.teacher_force(
                    *fusion.encode(drafts), beams.tokens[:, 0].T[..., None]
                ).attention
                by_aspect = looked.reshape(len(looked), *sentences.shape).sum(-1).swapaxes(0, 1)
                return _Found(scores, sentences, beams, by_aspect)
        return _Found(scores)
