"""The best recurrent recipe here: Show, Attend and Tell over SigLIP, by cross-entropy and then SCST.

It follows no one paper. SigLIP's image tower was trained against text, and gives most of the gain.
"""

from jaxcap import Config, SelfCritical
from jaxcap.models import ShowAttendTell


def experiment() -> Config:
    objective = SelfCritical(baseline="others", temperature=0.3)
    return Config(
        model=ShowAttendTell(), objective=objective, encoder="google/siglip-base-patch16-224"
    ).replace(
        {
            "pretrain.epochs": 10,
            "train": {"epochs": 2, "learning_rate": 1e-4},
        }
    )


TUNED_FOR = 6_000
GENERATED = {
    "model": {
        "width": 128,
        "embedding_width": 64,
        "annotation_width": 128,
        "attention_width": 64,
        "dropout": 0.1,
        "coverage": 0.001,
    },
    "pretrain": {"epochs": 5, "learning_rate": 4e-3},
    "train": {"epochs": 2, "learning_rate": 5e-4, "warmup_steps": 20},
}
