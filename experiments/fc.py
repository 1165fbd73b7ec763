"""The FC captioner (Rennie et al. 2017): an LSTM that reads the pooled image once.

Departures from the paper: DINOv2 in place of ResNet-101 (--encoder=resnet101); a higher learning rate that
falls smoothly; an EMA of the weights; and no scheduled sampling (the paper has
--objective.scheduled_sampling=0.25).
"""

from jaxcap import Config
from jaxcap.models import FC


def experiment() -> Config:
    # Without attention the likeliest captions are too short.
    return Config(model=FC(), encoder="dinov2").replace({"decode.length_penalty": 0.7})


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "dropout": 0.1},
    "train": {"epochs": 10, "learning_rate": 4e-3, "warmup_steps": 20},
}
