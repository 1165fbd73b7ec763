"""Show, Attend and Tell (Xu et al. 2015): hard attention, trained by a score-function gradient.

Departures from the paper: those of show_attend_tell, but for label smoothing and the length penalty; half of
the images use the soft average, not half of the batches; and a choice is credited only with the words from
its own on, against a baseline for each word, which leaves the mean gradient as it is. Like the authors' code,
it decodes with the soft average, unless --decode.hard_attention is given.
"""

from jaxcap import Config
from jaxcap.models import ShowAttendTellHard


def experiment() -> Config:
    # The draws are noise enough: with the soft model's dropout and learning rate it learns far more slowly.
    return Config(model=ShowAttendTellHard(dropout=0.3)).replace(
        {"train": {"learning_rate": 2e-3, "decay": 0.85}}
    )


TUNED_FOR = 6_000
GENERATED = {
    "model": {
        "width": 128,
        "embedding_width": 64,
        "annotation_width": 128,
        "attention_width": 64,
        "dropout": 0.1,
    },
    "train": {"epochs": 10, "learning_rate": 4e-3, "warmup_steps": 20},
}
