"""What a run folder holds, read into memory and checked."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import safetensors.numpy

from jaxcap.config import Config, Decoding
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError
from jaxcap.files import read_json
from jaxcap.nn.encoders import PIXELS, Encoder, load_encoder
from jaxcap.nn.linear import Params
from jaxcap.tasks import run_folder
from jaxcap.tasks.captioning.dataset import DataRecord
from jaxcap.tasks.writing.writer import TUNED_ENCODER, Writer
from jaxcap.training import progress

FILES = (run_folder.VOCABULARY, run_folder.SCALING)


@dataclasses.dataclass(frozen=True)
class Trained:
    writer: Writer
    weights: Params
    encoder: Encoder
    record: DataRecord

    def decoding(self, config: Config) -> Decoding:
        return dataclasses.replace(
            config.decode, max_length=config.decode.max_length or self.record.max_length
        )

    def with_weights(self, weights: Params) -> "Trained":
        """From a stage's result, which after fine-tuning holds the encoder's weights too."""
        decoder = {name: tree for name, tree in weights.items() if name != TUNED_ENCODER}
        encoder = self.encoder.tuned(weights[TUNED_ENCODER]) if TUNED_ENCODER in weights else self.encoder
        return dataclasses.replace(self, weights=decoder, encoder=encoder)


def captioner_of(config: Config, files: Sequence[bytes]) -> Writer:
    """`files` holds the contents of `FILES`."""
    scaling = safetensors.numpy.load(files[1])
    return Writer(config.model, Vocabulary(files[0]), scaling, config.language, config.precision)


def read_trained(
    folder: Path,
    config: Config,
    files: Sequence[str] = FILES,
    writer_of: Callable[[Config, Sequence[bytes]], Writer] = captioner_of,
) -> Trained:
    weights = progress.best_weights(folder)
    record = DataRecord(**read_json(folder / run_folder.RECORD))
    writer = writer_of(config, run_folder.read_kept(folder, files))
    encoder = kept_encoder(folder, config.encoder)
    if encoder.fingerprint != record.digests["encoder"]:
        raise JaxcapError(f"{folder / run_folder.ENCODER} is not the encoder that the run was trained with.")
    trained = Trained(writer, {}, encoder, record).with_weights(weights)
    rows, columns, channels = encoder.feature_shape
    writer.check_fit(trained.weights, (rows * columns, channels), folder)
    return trained


def kept_encoder(folder: Path, name: str) -> Encoder:
    if name != PIXELS and not (folder / run_folder.ENCODER).exists():
        raise JaxcapError(f"{folder} lacks {run_folder.ENCODER}, its copy of {name}. Restore it.")
    return load_encoder(PIXELS if name == PIXELS else str(folder / run_folder.ENCODER))
