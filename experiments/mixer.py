"""MIXER (Ranzato et al. 2016): moves each caption from teacher forcing to REINFORCE, three words a stage.

With --init_from it takes that run's model. Without, it trains Att2in by cross-entropy first.

Departures from the paper: the reward is CIDEr-D, as in Rennie et al.'s comparison, not BLEU; the sampled
words are counted from each caption's own end, not from a fixed length; a stage lasts a fifth of an epoch; the
temperature is 0.3, not 1; and Adam, with an EMA of the weights.
"""

from jaxcap import Config, Mixer
from jaxcap.models import Att2in


def experiment() -> Config:
    objective = Mixer(temperature=0.3, epochs_per_stage=0.2, baseline_rate=1e-2)
    return Config(model=Att2in(), objective=objective).replace(
        {
            "train": {"epochs": 2, "learning_rate": 1e-4, "warmup_steps": 20, "average": 0.99, "patience": 0},
            "decode.beam_size": 1,
        }
    )


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 64, "attention_width": 64, "dropout": 0.1},
    "pretrain": {"epochs": 4, "learning_rate": 4e-3},
    "train": {"epochs": 4, "learning_rate": 5e-4, "warmup_steps": 20},
}
