"""What a run folder holds, read into memory and checked."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from jaxcap.config import Config
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError
from jaxcap.files import digest_of, read_bytes, read_json
from jaxcap.nn.encoders import PIXELS, Encoder, load_encoder
from jaxcap.nn.linear import Params
from jaxcap.tasks import run_folder
from jaxcap.tasks.captioning.captioner import TUNED_ENCODER, Captioner
from jaxcap.tasks.captioning.dataset import DataRecord
from jaxcap.training import progress


@dataclasses.dataclass(frozen=True)
class Trained:
    captioner: Captioner
    weights: Params
    encoder: Encoder
    record: DataRecord

    def with_weights(self, weights: Params) -> "Trained":
        """From a stage's result, which after fine-tuning holds the encoder's weights too."""
        decoder = {name: tree for name, tree in weights.items() if name != TUNED_ENCODER}
        encoder = self.encoder.tuned(weights[TUNED_ENCODER]) if TUNED_ENCODER in weights else self.encoder
        return dataclasses.replace(self, weights=decoder, encoder=encoder)


def read_trained(folder: Path, config: Config) -> Trained:
    weights = progress.best_weights(folder)
    record = DataRecord(**read_json(folder / run_folder.RECORD))
    kept = read_kept(folder, record)
    scaling = safetensors.numpy.load(kept[run_folder.SCALING])
    captioner = Captioner(
        config.model, Vocabulary(kept[run_folder.VOCABULARY]), scaling, config.language, config.precision
    )
    encoder = kept_encoder(folder, config.encoder)
    if encoder.fingerprint != record.digests["encoder"]:
        raise JaxcapError(f"{folder / run_folder.ENCODER} is not the encoder that the run was trained with.")
    trained = Trained(captioner, {}, encoder, record).with_weights(weights)
    rows, columns, channels = encoder.feature_shape
    expected = jax.eval_shape(lambda: captioner.first_weights(0, (rows * columns, channels)))
    if jax.tree.map(lambda leaf: leaf.shape, expected) != jax.tree.map(np.shape, trained.weights):
        raise JaxcapError(f"The weights in {folder} do not fit the model that its config.json describes.")
    return trained


def read_kept(folder: Path, record: DataRecord) -> dict[str, bytes]:
    """The vocabulary and the scaling, which mean something only beside the weights trained on them."""
    kept = {}
    for name in (run_folder.VOCABULARY, run_folder.SCALING):
        kept[name] = read_bytes(folder / name)
        if digest_of(kept[name]) != record.digests[name]:
            raise JaxcapError(
                f"{folder / name} is not the file that the run's weights were trained with. Restore it."
            )
    return kept


def kept_encoder(folder: Path, name: str) -> Encoder:
    if name != PIXELS and not (folder / run_folder.ENCODER).exists():
        raise JaxcapError(f"{folder} lacks {run_folder.ENCODER}, its copy of {name}. Restore it.")
    return load_encoder(PIXELS if name == PIXELS else str(folder / run_folder.ENCODER))
