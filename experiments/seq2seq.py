"""Seq2Seq (Sutskever et al. 2014): translation through one vector, from a reversed source.

Departures from the paper: 2 layers of 384, to suit Multi30k (the paper has --model.layers=4
--model.width=1000); subwords; dropout, label smoothing, and AdamW with an EMA of the weights in place of SGD;
and a beam of 5, ranked by the mean log-probability.
"""

from jaxcap import Config, CrossEntropy
from jaxcap.models import Seq2Seq


def experiment() -> Config:
    return Config(model=Seq2Seq(dropout=0.2), objective=CrossEntropy(label_smoothing=0.1)).replace(
        {
            "vocabulary.kind": "subword",
            "train": {"epochs": 10, "batch_size": 64, "learning_rate": 3e-3, "metric": "bleu"},
            "decode": {"beam_size": 5, "length_penalty": 1},
        }
    )


TUNED_FOR = 29_000
GENERATED = {
    "model": {"width": 128, "embedding_width": 48, "dropout": 0.0},
    "train": {"epochs": 14, "learning_rate": 8e-3, "warmup_steps": 20},
}
