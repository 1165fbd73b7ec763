"""The Transformer (Vaswani et al. 2017), at the tiny size that Wu et al. (2021) found best on Multi30k.

Departures from those papers: LayerNorm before each sublayer; batches of 64 pairs; a learning rate that falls
exponentially; and AdamW with an EMA of the weights in place of averaged checkpoints.
"""

from jaxcap import Config, CrossEntropy
from jaxcap.models import TransformerTranslator


def experiment() -> Config:
    model = TransformerTranslator(
        width=128, feedforward_width=256, heads=4, layers=4, encoder_layers=4, dropout=0.2
    )
    return Config(model=model, objective=CrossEntropy(label_smoothing=0.1)).replace(
        {
            "vocabulary.kind": "subword",
            "train": {
                "epochs": 28,
                "batch_size": 64,
                "learning_rate": 3e-3,
                "warmup_steps": 800,
                "decay": 0.95,
                "beta2": 0.98,
                "weight_decay": 0.03,
                "average": 0.999,
                "metric": "bleu",
                "validate_every": 1800,
            },
            "decode": {"beam_size": 5, "length_penalty": 1},
        }
    )


TUNED_FOR = 29_000
GENERATED = {
    "model": {"width": 48, "feedforward_width": 96, "layers": 2, "encoder_layers": 2, "dropout": 0.05},
    "train": {"epochs": 8, "learning_rate": 6e-3, "warmup_steps": 40, "validate_every": 250},
}
