"""The hashes of the texts that a run was trained on, by which it knows them when they are scored."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import UInt64

from jaxcap.data.splits import hashed_number
from jaxcap.files import digest_of
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.run import Run
from jaxcap.tasks.run_folder import TRAINED_ON, read_kept
from jaxcap.training import hosts

log = logging.getLogger(__name__)

Keys = UInt64[np.ndarray, " texts"]


def keys_of(texts: Iterable[str], seed: int) -> Keys:
    return np.array([hashed_number(" ".join(text.split()), seed) for text in texts], np.uint64)


def write_start(beginning: Beginning, files: Mapping[str, bytes], keys: Keys) -> Keys:
    """Writes the files that never change. Gives the texts trained on, a starting run's included."""
    if beginning.parent:
        keys = np.concatenate([keys, trained_on([beginning.parent])])
    content = safetensors.numpy.save({"sources": np.unique(keys)})
    record: dict[str, Any] = {"digests": beginning.digests | {TRAINED_ON: digest_of(content)}}
    beginning.write(record, {**files, TRAINED_ON: content})
    return keys


def trained_on(runs: Iterable[Run]) -> Keys:
    contents = hosts.decide(lambda: [read_kept(run.folder, [TRAINED_ON])[0] for run in runs])
    return np.concatenate([safetensors.numpy.load(content)["sources"] for content in contents])


def is_mostly_new(keys: Keys, known: Keys) -> bool:
    """Real test sets share a few texts with training. A file that was itself divided shares most."""
    return bool(2 * np.isin(keys, known).sum() <= len(keys))


def warn_if_trained_on(name: str, keys: Keys, known: Keys, texts: str = "sentences") -> None:
    if name != "train" and (seen := np.isin(keys, known).sum()):
        log.warning(
            f"{seen:,} of the {len(keys):,} {name} {texts} were also trained on, which flatters the scores."
        )
