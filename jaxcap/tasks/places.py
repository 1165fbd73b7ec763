"""Where a run's data lies on this machine."""

from pathlib import Path

from jaxcap.config import Config
from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote
from jaxcap.remote import local_path


def local_data(config: Config) -> Path:
    """For text. A remote prefix names nothing itself, so the folder that holds its files is copied."""
    place = str(config.data)
    try:
        return local_path(place, alone=True)
    except JaxcapError:
        if not is_remote(parent := place.rpartition("/")[0]):
            raise
        return local_path(parent) / place.rpartition("/")[2]
