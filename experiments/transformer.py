"""The Transformer (Vaswani et al. 2017) as a captioner, over a grid of CNN features.

Departures from the paper: a far smaller model, to suit Flickr8k (the usual one for COCO has 6 + 6 layers of
512, with 8 heads); LayerNorm before each sublayer; dropout of channels; a learning rate that falls
exponentially; and an EMA of the weights in place of averaged checkpoints.
"""

from jaxcap import Config, CrossEntropy
from jaxcap.models import Transformer


def experiment() -> Config:
    model = Transformer(
        width=256,
        feedforward_width=512,
        heads=4,
        layers=3,
        encoder_layers=0,
        dropout=0.2,
        channel_dropout=0.4,
    )
    training = {"epochs": 7, "learning_rate": 2e-3, "decay": 0.8, "beta2": 0.98, "weight_decay": 0.1}
    return Config(model=model, objective=CrossEntropy(label_smoothing=0.1)).replace(
        {"train": training, "decode.length_penalty": 0.7}
    )


TUNED_FOR = 6_000
GENERATED = {
    "model": {"width": 64, "feedforward_width": 128, "layers": 2, "dropout": 0.05, "channel_dropout": 0.0},
    "train": {"epochs": 8, "learning_rate": 4e-3, "decay": 0.9, "warmup_steps": 20},
}
