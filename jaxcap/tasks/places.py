"""Where on this machine a run, or its data, lies."""

import re
from pathlib import Path

from jaxcap.config import TFDS, Config
from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote
from jaxcap.remote import local_path
from jaxcap.tasks import run_folder, saved_config

_TFDS_KINDS = {
    **dict.fromkeys(("captioning", "retrieval"), "captions"),
    **dict.fromkeys(("translation", "unsupervised_translation"), "pairs"),
    "classification": "documents",
}
_HUB = "hf://"
_REPOSITORY = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(?:@(.+))?")


def local_data(config: Config, *, alone: bool = True) -> Path:
    """`alone` is as in `local_path`."""
    place = str(config.data)
    if place.startswith(TFDS):
        from jaxcap.data.tfds import tfds_folder

        return tfds_folder(place.removeprefix(TFDS), _TFDS_KINDS.get(config.task, ""), config.direction)
    try:
        return local_path(place, alone=alone)
    except JaxcapError:
        if not (config.uses("languages") and is_remote(parent := place.rpartition("/")[0])):
            raise
        # A prefix of parallel files names nothing itself.
        return local_path(parent) / place.rpartition("/")[2]


def local_run(place: str) -> Path:
    """A folder, or else `OWNER/NAME[@REVISION]` on the Hugging Face hub. With `hf://`, always the latter."""
    match = _REPOSITORY.fullmatch(place.removeprefix(_HUB))
    # A mistyped runs/name is no reason to ask the hub.
    if not match or (not place.startswith(_HUB) and (match[1] == "runs" or Path(match[1]).exists())):
        return local_path(place)
    import huggingface_hub

    name, revision = match[0].partition("@")[0], match[2]
    try:
        # The config comes first, so that some other model's weights are never fetched.
        saved_config.read_saved(
            Path(huggingface_hub.hf_hub_download(name, saved_config.FILE, revision=revision)).parent
        )
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=list(run_folder.EXPORTED)
            )
        )
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        cause = str(error).strip().partition("\n")[0]
        raise JaxcapError(
            f"{place} is no folder here, and no export on the Hugging Face hub.\n{cause}"
        ) from error
