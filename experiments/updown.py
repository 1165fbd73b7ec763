"""Up-Down (Anderson et al. 2018): one LSTM that attends, and one that speaks.

Departures from the paper: ResNet-50's grid in place of a detector's regions, which --features can give; 512
units in place of 1,000; and AdamW with an EMA of the weights.
"""

from jaxcap import Config
from jaxcap.models import UpDown


def experiment() -> Config:
    return Config(model=UpDown(embedding_width=256, attention_width=256)).replace(
        {"train": {"epochs": 7, "learning_rate": 2e-3, "decay": 0.75}}
    )


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "attention_width": 64, "dropout": 0.1},
    "train": {"epochs": 8, "learning_rate": 4e-3, "decay": 0.9, "warmup_steps": 20},
}
