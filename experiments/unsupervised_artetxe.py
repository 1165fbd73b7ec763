"""Unsupervised translation (Artetxe et al. 2018): denoising and on-the-fly back-translation.

Departures from the paper: a smaller model, with a one-layer decoder that also reads the frozen vectors;
vectors from co-occurrence counts, unless files give them; the attended vectors feed the vocabulary layer; one
update for both of a language's losses; label smoothing, a higher learning rate and an EMA of the weights; and
the round trip picks the checkpoint.
"""

from jaxcap import BackTranslation, Config
from jaxcap.models import Artetxe


def experiment() -> Config:
    return Config(model=Artetxe(dropout=0.1), objective=BackTranslation(swaps=0.5)).replace(
        {
            "train": {"epochs": 1, "batch_size": 32, "learning_rate": 2e-3, "decay": 0.4, "max_length": 40},
            "train.metric": "round_trip",
            "train.validate_every": 750,
            "decode": {"beam_size": 5, "length_penalty": 1},
        }
    )


TUNED_FOR = 145_000
GENERATED = {
    "model": {"width": 64, "encoder_width": 32, "embedding_width": 32, "attention_width": 32},
    "train": {"epochs": 2, "learning_rate": 6e-3, "warmup_steps": 20, "validate_every": 200},
}
