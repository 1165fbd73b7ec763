"""The corpus that a config names, and the record of its training sentences that a run keeps."""

import logging
from pathlib import Path

import numpy as np
import safetensors.numpy
from jaxtyping import UInt64

from jaxcap.config import Config
from jaxcap.data.parallel.corpus import Corpus
from jaxcap.data.parallel.generated import phrases_folder
from jaxcap.data.parallel.layouts import find_parts
from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote
from jaxcap.remote import local_path

log = logging.getLogger(__name__)

Keys = UInt64[np.ndarray, " sentences"]
"""Hashes of source sentences."""


def read_corpus(config: Config) -> Corpus:
    place = local_place(config.data) if config.data else phrases_folder()
    columns = config.columns.source, config.columns.target
    return Corpus(find_parts(place, config.direction, columns, config.encoding), config.split_seed)


def local_place(place: str) -> Path:
    """A remote prefix names nothing itself, so the folder that holds its files is copied."""
    try:
        return local_path(place, alone=True)
    except JaxcapError:
        if not is_remote(parent := place.rpartition("/")[0]):
            raise
        return local_path(parent) / place.rpartition("/")[2]


def keys_to_bytes(keys: Keys) -> bytes:
    return safetensors.numpy.save({"sources": np.unique(keys)})


def keys_from_bytes(content: bytes) -> Keys:
    return safetensors.numpy.load(content)["sources"]


def warn_if_trained_on(name: str, keys: Keys, trained_on: Keys) -> None:
    if name != "train" and (seen := np.isin(keys, trained_on).sum()):
        log.warning(
            f"{seen:,} of the {len(keys):,} {name} sentences were also trained on, which flatters the scores."
        )
