"""RNNsearch (Bahdanau et al. 2015): translation with attention over a bidirectional GRU.

Departures from the paper: about half its widths, to suit Multi30k; subwords; the readout sees the new state;
the GRU resets after its matmul, as in cuDNN; dropout, label smoothing, and AdamW with an EMA of the weights
in place of Adadelta; and a beam of 5, ranked by the mean log-probability.
"""

from jaxcap import Config, CrossEntropy
from jaxcap.models import RNNsearch


def experiment() -> Config:
    return Config(model=RNNsearch(dropout=0.3), objective=CrossEntropy(label_smoothing=0.1)).replace(
        {
            "vocabulary.kind": "subword",
            "train": {"epochs": 8, "batch_size": 64, "learning_rate": 2e-3, "decay": 0.85, "metric": "bleu"},
            "decode": {"beam_size": 5, "length_penalty": 1},
        }
    )


TUNED_FOR = 29_000
GENERATED = {
    "model": {"width": 96, "encoder_width": 48, "embedding_width": 48, "attention_width": 48, "dropout": 0.1},
    "train": {"epochs": 3, "learning_rate": 6e-3, "warmup_steps": 20},
}
