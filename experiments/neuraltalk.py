"""NeuralTalk (Karpathy and Fei-Fei 2015): a plain ReLU RNN that gets the image as its first step's bias.

Departures from the paper: ResNet-50's pooled features in place of VGG-16's last layer; AdamW with an EMA of
the weights in place of RMSprop; and word vectors that start at random (see --word_vectors).
"""

from jaxcap import Config
from jaxcap.models import NeuralTalk


def experiment() -> Config:
    return Config(model=NeuralTalk())


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "dropout": 0.1},
    "train": {"epochs": 10, "learning_rate": 4e-3, "warmup_steps": 20},
}
