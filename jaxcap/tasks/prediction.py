"""What `predict` gives for one input."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from jaxtyping import Float

from jaxcap.data.images import open_image
from jaxcap.errors import JaxcapError
from jaxcap.report.shading import Sentence


class Aspect(NamedTuple):
    score: float
    output: str | None
    """Its sentence, if it has its own captioner."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Prediction:
    input: str
    output: str | None = None
    score: float | None = None
    """The summed log-probability."""
    error: str | None = None
    """Why there is no output."""
    alternatives: tuple[tuple[str, float], ...] = dataclasses.field(default=(), repr=False)
    """The other outputs and their scores, when `n_best` is above 1."""
    tokens: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    source_tokens: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    """Those of a sentence that was translated."""
    attention: Float[np.ndarray, "tokens *places"] | None = dataclasses.field(default=None, repr=False)
    """Where each token looked, if it did: rows and columns of the upright picture, or the source.

    Under adaptive attention a token's weights sum to how much it looked at the image at all.
    For a document, it has one weight for each of the `sentences`. After fusion, a column for each aspect.
    """
    probabilities: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """A classifier's, for each class."""
    aspects: Mapping[str, Aspect] = dataclasses.field(default_factory=dict)
    """A critic's."""
    sentences: tuple[Sentence, ...] = dataclasses.field(default=(), repr=False)
    """Those of a classified document, with their attention and their words'."""
    _photograph: Path | PIL.Image.Image | None = dataclasses.field(default=None, repr=False)

    @property
    def ranked(self) -> list[tuple[str | None, float | None]]:
        """The output with its score, and then the alternatives."""
        return [(self.output, self.score), *self.alternatives]

    @property
    def headline(self) -> str:
        chance = f" ({self.probabilities[str(self.output)]:.1%})" if self.probabilities else ""
        return self.error or f"{self.output}{chance}"

    @property
    def aspect_lines(self) -> list[str]:
        return [
            f"{name} {own.score:.1f}{f': {own.output}' if own.output else ''}"
            for name, own in self.aspects.items()
        ]

    @property
    def aspect_fields(self) -> dict[str, str | float]:
        fields = ((name, *field) for name, own in self.aspects.items() for field in own._asdict().items())
        return {f"{name}/{key}": value for name, key, value in fields if value is not None}

    def picture(self) -> PIL.Image.Image:
        """Where each token looked: a panel of the photograph for each, or a grid over the source's tokens."""
        from jaxcap.report.alignment import draw_alignment, draw_fusion
        from jaxcap.report.attention import draw_attention

        if self.probabilities:
            raise JaxcapError("A document is shown as text: use the prediction's html(), not its picture().")
        if self.source_tokens:
            if self.attention is None:
                raise JaxcapError("This translation has no attention to draw.")
            return draw_alignment(self.source_tokens, self.tokens, self.attention)
        if self.aspects and self.attention is not None:
            photograph = None if self._photograph is None else open_image(self._photograph)
            return draw_fusion(photograph, self.aspect_lines, self.tokens, self.attention)
        if self._photograph is None:
            raise JaxcapError(
                self.error or "This run was trained on --features, so it has no photograph to draw on."
            )
        tokens, attention = (
            ((), np.zeros((0, 1, 1))) if self.attention is None else (self.tokens, self.attention)
        )
        return draw_attention(open_image(self._photograph), tokens, attention)

    def html(self) -> str:
        """A fragment of a page, with the output and the attention."""
        from jaxcap.report.page import render_prediction

        has_picture = self._photograph is not None or (self.source_tokens and self.attention is not None)
        return render_prediction(
            self.headline, self.picture() if has_picture else None, self.sentences, self.aspect_lines
        )

    _repr_html_ = html


class Predictions(list[Prediction]):
    """A list that shows its first pictures in a notebook."""

    _SHOWN = 12

    def _repr_html_(self) -> str:
        rest = f"<p>and {len(self) - self._SHOWN:,} more</p>" if len(self) > self._SHOWN else ""
        return "".join(prediction._repr_html_() for prediction in self[: self._SHOWN]) + rest
