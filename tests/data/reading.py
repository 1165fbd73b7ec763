"""The readers of users' files, as the tests call them: with flags, and with no run."""

from jaxcap.config import Config
from jaxcap.data.captions import layouts
from jaxcap.data.documents.layouts import document_dataset
from jaxcap.data.parallel.corpus import pair_dataset
from jaxcap.data.parallel.layouts import find_parts
from jaxcap.data.splits import SPLITS, divide


def config(**flags):
    return Config(model=None).replace(flags)


def read_captions(source, **flags):
    """Returns the images, whose files are not opened, each with the split that the data gives it."""
    return layouts.read_captions(source, config(**flags)).images


def documents(place, **flags):
    return document_dataset(place, config(**flags))


def pairs(place, languages="de-en", **flags):
    settings = config(languages=languages, **flags)
    return pair_dataset(find_parts(place, settings), settings)


def examples(dataset):
    return list(dataset.take(dataset.index.given >= 0))


def by_split(dataset, seed=0):
    codes = divide(dataset.index, seed)
    return {split: list(dataset.take(codes == code)) for code, split in enumerate(SPLITS)}
