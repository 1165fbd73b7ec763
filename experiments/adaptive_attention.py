"""Adaptive attention (Lu et al. 2017): a sentinel lets each word choose how much to look at the image.

Departures from the paper: a frozen ResNet-50 in place of a fine-tuned ResNet-152 (see --finetune.from_epoch);
256 hidden units in the attention, not 49; and AdamW with an EMA of the weights.
"""

from jaxcap import Config
from jaxcap.models import AdaptiveAttention


def experiment() -> Config:
    return Config(model=AdaptiveAttention())


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "attention_width": 64, "dropout": 0.1},
    "train": {"epochs": 10, "learning_rate": 4e-3, "warmup_steps": 20},
}
