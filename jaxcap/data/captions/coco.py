"""COCO's annotation files."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from jaxcap.data.captions.photographs import PhotographFinder
from jaxcap.data.captions.records import Record, warn_skipped
from jaxcap.errors import JaxcapError
from jaxcap.files import read_json


def coco_image_id(path: Path) -> int | None:
    """The id in a name such as 000000397133.jpg or COCO_val2014_000000404464.jpg."""
    match = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", path.stem, re.IGNORECASE)
    return int(match[1]) if match else None


def read_image_info(path: Path, *, images: Path | None = None) -> list[tuple[int, Path]]:
    """The id and path of every image in an image_info or captions file, whether or not it is there."""
    records = list(_read_images(path, read_json(path)).values())
    if unnumbered := [record.name for record in records if record.image_id is None]:
        raise JaxcapError(f"{path}: the id of {unnumbered[0]} is not a whole number, as COCO's must be.")
    located = PhotographFinder(path.parent, images, look_around=True).locate(path, records)
    folder = next((found.parent for _, found in located if found), images or path.parent)
    return [(record.image_id or 0, found or folder / record.name) for record, found in located]


def read_coco(file: Path, content: Any) -> list[Record]:
    images = _read_images(file, content)
    captions = defaultdict(list)
    for index, annotation in enumerate(field(file, "the file", content, "annotations", list)):
        where = f"annotations[{index}]"
        image_id = id_field(file, where, annotation, "image_id")
        captions[image_id].append(field(file, where, annotation, "caption", str, type(None)) or "")
    warn_skipped(
        file, "image ids with captions but no entry in 'images'", [i for i in captions if i not in images]
    )
    return [record._replace(captions=captions[image_id]) for image_id, record in images.items()]


def field(file: Path, where: str, entry: Any, key: str, *kinds: type) -> Any:
    """`entry[key]`, checked, because JSON from elsewhere can have any shape."""
    if not isinstance(entry, dict) or key not in entry:
        raise JaxcapError(
            f"{file}: {where} has no '{key}'. Give a COCO captions file, a Karpathy split file or a table."
        )
    if type(entry[key]) not in kinds:
        raise JaxcapError(f"{file}: '{key}' in {where} must be {kinds[0].__name__}, not {entry[key]!r:.40}.")
    return entry[key]


def id_field(file: Path, where: str, entry: Any, key: str) -> int | str:
    """7 for each of 7, 7.0 and "7", which converters write interchangeably; any other id as text."""
    text = str(field(file, where, entry, key, int, float, str)).strip()
    return int(whole[1]) if (whole := re.fullmatch(r"(-?\d{1,30})(?:\.0)?", text)) else text


def _read_images(file: Path, content: Any) -> dict[int | str, Record]:
    # The photographs of image_info_test-dev2017.json are in test2017.
    named = re.search(r"(train|val|test|unlabeled)(?:-dev)?(\d{4})", file.name)
    folder = named[1] + named[2] if named else ""
    images: dict[int | str, Record] = {}
    for index, image in enumerate(field(file, "the file", content, "images", list)):
        key = id_field(file, f"images[{index}]", image, "id")
        name = field(file, f"images[{index}]", image, "file_name", str).strip()
        record = Record(name, (), image_id=key if isinstance(key, int) else None, folder=folder)
        if images.setdefault(key, record) != record:
            raise JaxcapError(f"{file}: {images[key].name} and {name} share the id {key}. Give each its own.")
    return images
