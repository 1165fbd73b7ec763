"""Self-critical sequence training (Rennie et al. 2017): optimises CIDEr-D itself, after cross-entropy.

With --init_from it takes that run's model. Without, it trains Att2in by cross-entropy first.

Departures from the paper: five samples for each image, each compared with the mean of the others (the paper
has --objective.baseline=greedy); a temperature of 0.3, not 1; and an EMA of the weights.
"""

from jaxcap import Config, SelfCritical
from jaxcap.models import Att2in


def experiment() -> Config:
    return Config(model=Att2in(), objective=SelfCritical(baseline="others", temperature=0.3)).replace(
        {
            "train": {"epochs": 2, "learning_rate": 1e-4, "warmup_steps": 20, "average": 0.99},
            "decode.beam_size": 1,
        }
    )


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "attention_width": 64, "dropout": 0.1},
    "pretrain": {"epochs": 4, "learning_rate": 4e-3},
    "train": {"epochs": 3, "learning_rate": 5e-4, "warmup_steps": 20},
}
