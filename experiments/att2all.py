"""Att2all (Rennie et al. 2017): attention that feeds every gate and the output.

Departures from the paper: ResNet-50 at 224 pixels in place of ResNet-101; a higher learning rate that falls
smoothly; an EMA of the weights; and no scheduled sampling (the paper has
--objective.scheduled_sampling=0.25).
"""

from jaxcap import Config
from jaxcap.models import Att2all


def experiment() -> Config:
    return Config(model=Att2all())


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "attention_width": 64, "dropout": 0.1},
    "train": {"epochs": 10, "learning_rate": 4e-3, "warmup_steps": 20},
}
