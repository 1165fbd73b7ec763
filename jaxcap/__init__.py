"""The classic recurrent models of captioning, translation and classification, in JAX and Flax.

`__all__`, and that of `jaxcap.models`, is the public surface. Names load on first use, for a quick start.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxcap import models
    from jaxcap.config import BackTranslation, Config, Critique, CrossEntropy, Mixer, Ranking, SelfCritical
    from jaxcap.data.scenes import unseen_scene
    from jaxcap.errors import JaxcapError
    from jaxcap.metrics.coco_files import score
    from jaxcap.nn.attention import Attention, Memory, masked_mean
    from jaxcap.nn.cells import Cell, LSTMState, gru, lstm, maxout_lstm
    from jaxcap.nn.decoder import Decoder, EncoderDecoder, Readout
    from jaxcap.nn.linear import Linear
    from jaxcap.nn.recurrent import Recurrent
    from jaxcap.settings import setting
    from jaxcap.tasks.experiments import experiment
    from jaxcap.tasks.loading import load
    from jaxcap.tasks.prediction import Prediction
    from jaxcap.tasks.run import Run
    from jaxcap.tasks.train import train

__all__ = [
    "Attention", "BackTranslation", "Cell", "Config", "Critique", "CrossEntropy", "Decoder", "EncoderDecoder",
    "JaxcapError", "LSTMState", "Linear", "Memory", "Mixer", "Prediction", "Ranking", "Readout", "Recurrent",
    "Run", "SelfCritical",
    "experiment", "gru", "load", "lstm", "masked_mean", "maxout_lstm", "models", "score", "setting", "train",
    "unseen_scene",
]  # fmt: skip

_HOMES = {
    "config": ("BackTranslation", "Config", "Critique", "CrossEntropy", "Mixer", "Ranking", "SelfCritical"),
    "data.scenes": ("unseen_scene",),
    "errors": ("JaxcapError",),
    "metrics.coco_files": ("score",),
    "nn.attention": ("Attention", "Memory", "masked_mean"),
    "nn.cells": ("Cell", "LSTMState", "gru", "lstm", "maxout_lstm"),
    "nn.decoder": ("Decoder", "EncoderDecoder", "Readout"),
    "nn.recurrent": ("Recurrent",),
    "nn.linear": ("Linear",),
    "settings": ("setting",),
    "tasks.prediction": ("Prediction",),
    "tasks.run": ("Run",),
    "tasks.loading": ("load",),
    "tasks.train": ("train",),
    "tasks.experiments": ("experiment",),
}


def __getattr__(name: str) -> Any:
    if name == "models":
        return importlib.import_module("jaxcap.models")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"jaxcap.{home}"), name)
    raise AttributeError(f"module 'jaxcap' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
