"""NeuralTalk's alignment (Karpathy and Fei-Fei 2015): finds sentences for images, and images for sentences.

Departures from the paper: the regions are ResNet-50's 7 x 7 cells and their mean, not a detector's boxes;
word vectors start at random (see --word_vectors); and AdamW with an EMA of the weights, not SGD.
"""

from jaxcap import Config, Ranking
from jaxcap.models import Alignment


def experiment() -> Config:
    return Config(model=Alignment(), objective=Ranking()).replace({"train.metric": "recall"})


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "dropout": 0.1},
    "train": {"epochs": 6, "learning_rate": 4e-3, "warmup_steps": 20},
}
