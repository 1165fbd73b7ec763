"""Up-Down (Anderson et al. 2018): one LSTM that attends, and one that speaks.

Departures from the paper: ResNet-50's grid in place of a detector's regions, which --features can give; 512
units in place of 1,000; label smoothing; AdamW with an EMA of the weights; and a length penalty.
"""

from jaxcap import Config, CrossEntropy
from jaxcap.models import UpDown


def experiment() -> Config:
    model = UpDown(embedding_width=256, attention_width=256, dropout=0.3)
    return Config(model=model, objective=CrossEntropy(label_smoothing=0.1)).replace(
        {"train": {"epochs": 5, "learning_rate": 3e-3, "decay": 0.75}, "decode.length_penalty": 0.7}
    )


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "attention_width": 64, "dropout": 0.1},
    "train": {"epochs": 8, "learning_rate": 4e-3, "decay": 0.9, "warmup_steps": 20},
}
