"""The aspect-oriented model (Chang et al. 2017): the best-scoring aspect's captioner gives the critique.

Departures from the paper: ResNet-18 in place of VGG-16, with a layer on each region before the pooling; a
smaller captioner, which starts from another run only with --init_from; AdamW with an EMA of the weights.
"""

from jaxcap import Config, Critique
from jaxcap.models import ShowAndTell


def experiment() -> Config:
    model = ShowAndTell(width=256, embedding_width=256, region_width=256, dropout=0.3)
    config = Config(model=model, objective=Critique(method="oriented"))
    train = {"epochs": 5, "learning_rate": 2e-3, "decay": 0.85, "max_length": 50}
    return config.replace({"encoder": "resnet18", "train": train})


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 64, "embedding_width": 32, "region_width": 64, "dropout": 0.1},
    "objective": {"scorer_epochs": 8, "scorer_width": 64},
    "train": {"epochs": 6, "learning_rate": 5e-3, "decay": 0.9, "warmup_steps": 20, "validate_every": 120},
}
