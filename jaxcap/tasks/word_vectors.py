"""Starting a model's word embeddings from pretrained vectors."""

import logging
from collections.abc import Mapping

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from jaxcap.config import Config
from jaxcap.data.digests import content_digests
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.data.word_vectors import read_word_vectors
from jaxcap.errors import JaxcapError
from jaxcap.nn.linear import Params
from jaxcap.remote import local_file

log = logging.getLogger(__name__)


def digest(config: Config, flag: str = "word_vectors") -> str | None:
    if not (place := getattr(config, flag)):
        return None
    file = local_file(place)
    digests, failures = content_digests([file])
    if failures:
        raise JaxcapError(f"--{flag}: {failures[file]}")
    return digests[file]


def with_word_vectors(weights: Params, vocabulary: Vocabulary, place: str) -> Params:
    ids = vocabulary.word_ids()
    found = read_word_vectors(local_file(place), ids)
    if not any(vector.any() for vector in found.values()):
        raise JaxcapError(f"--word_vectors={place} has a vector for none of the {len(ids):,} words.")
    log.info(f"Word vectors: found {len(found):,} of the {len(ids):,} words ({len(found) / len(ids):.0%})")
    return with_rows(weights, len(vocabulary), {ids[word]: vector for word, vector in found.items()})


def with_rows(weights: Params, words: int, rows: Mapping[int, Float[np.ndarray, " width"]]) -> Params:
    """The vectors are scaled, all by one factor, to the size of the random ones that other words keep."""
    if not rows:
        return weights
    leaves = flatten_dict(weights)
    paths = [path for path, leaf in leaves.items() if path[-1] == "embedding" and len(leaf) >= words]
    if len(paths) != 1:
        raise JaxcapError("Word vectors need a model with one nn.Embed over the vocabulary.")
    table = leaves[paths[0]] = np.array(leaves[paths[0]])
    vectors = np.stack(list(rows.values()))
    if (width := vectors.shape[1]) != table.shape[1]:
        raise JaxcapError(
            f"--word_vectors has vectors of width {width}, and the model's is {table.shape[1]}. "
            f"Pass --model.embedding_width={width}."
        )
    table[list(rows)] = vectors * np.sqrt(np.mean(table**2) / np.mean(vectors**2))
    return unflatten_dict(leaves)
