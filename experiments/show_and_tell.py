"""Show and Tell (Vinyals et al. 2015): an LSTM that reads the pooled image once, before any word.

Departures from the paper: DINOv2 in place of Inception V3 (--encoder=inception_v3); AdamW with an EMA of the
weights in place of SGD (--train.optimizer=sgd); and a beam of 3, not 20.
"""

from jaxcap import Config
from jaxcap.models import ShowAndTell


def experiment() -> Config:
    # Without attention the likeliest captions are too short.
    return Config(model=ShowAndTell(), encoder="dinov2").replace({"decode.length_penalty": 0.7})


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "dropout": 0.1},
    "train": {"epochs": 10, "learning_rate": 4e-3, "warmup_steps": 20},
}
