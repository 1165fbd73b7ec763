"""Reading data that a run was not trained on."""

import logging
from collections.abc import Callable, Collection
from typing import TypeVar

from jaxcap import settings
from jaxcap.config import Config
from jaxcap.errors import UnfitFlag

log = logging.getLogger(__name__)

Data = TypeVar("Data")


def read_other_data(read: Callable[[Config], Data], config: Config, given: Collection[str]) -> Data:
    """Of the run's own flags, only the columns that this data has apply. `given` holds the user's."""
    config = config.replace({flag: None for flag in ("images", "encoding") if flag not in given})
    while True:
        try:
            data = read(config)
            break
        except UnfitFlag as error:
            flag = error.flag.removeprefix("--")
            value = settings.values(config)[flag]
            if flag in given or value is None:
                raise
            log.warning(f"This data has no column {value}, so the run's --{flag} is not used.")
            config = config.replace({flag: None})
    for flag, value in settings.values(config).items():
        if flag.startswith("columns.") and flag not in given and str(value).replace(",", "").isdecimal():
            log.warning(
                f"The run's --{flag}={value} counts columns. If this table has another order, give the flag."
            )
    return data
