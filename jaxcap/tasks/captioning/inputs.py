"""From what a user names to photographs: files, folders, lists of files, and COCO's image_info."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import PIL.Image

from jaxcap.data.captions import read_image_info
from jaxcap.data.images import IMAGE_SUFFIXES, list_files, list_images
from jaxcap.data.own_features import FEATURE_SUFFIXES
from jaxcap.errors import JaxcapError
from jaxcap.remote import local_file, local_path

Source = str | os.PathLike[str] | PIL.Image.Image


class Input(NamedTuple):
    name: str
    photograph: Path | PIL.Image.Image
    image_id: int | None = None


def gather_inputs(sources: Source | Iterable[Source], images: Path | None = None) -> list[Input]:
    """`images` is where to look first for a name, whether given, in a list or in an image_info file."""
    inputs: list[Input] = []
    for source in [sources] if isinstance(sources, str | os.PathLike | PIL.Image.Image) else sources:
        if isinstance(source, PIL.Image.Image):
            inputs.append(Input(str(getattr(source, "filename", "") or f"image {len(inputs) + 1}"), source))
            continue
        if not isinstance(source, str | os.PathLike):
            raise JaxcapError(f"Cannot caption a {type(source).__name__}. Give paths or PIL images.")
        name = os.fspath(source)
        path = (
            local_file(name)
            if Path(name).suffix.lower() in {*IMAGE_SUFFIXES, *FEATURE_SUFFIXES}
            else local_path(name)
        )
        if path.is_dir():
            files = list_images(path) or [f for f in list_files(path) if f.suffix.lower() in FEATURE_SUFFIXES]
            found = [Input(os.path.join(name, file.relative_to(path)), file) for file in files]  # noqa: PTH118
        elif path.suffix.lower() == ".json":
            found = [Input(str(file), file, number) for number, file in read_image_info(path, images=images)]
        elif path.suffix.lower() == ".txt" and path.is_file():
            found = listed_inputs(path.read_bytes(), name, images or path.parent)
        else:
            found = [Input(name, images / path if images and os.path.exists(images / path) else path)]  # noqa: PTH110
        if not found:
            raise JaxcapError(f"There are no photographs in {name}.")
        inputs += found
    return inputs


def listed_inputs(content: bytes, source: str, folder: Path) -> list[Input]:
    """One path a line, from `folder` or else from the working folder."""
    try:
        lines = io.StringIO(content.decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError:
        raise JaxcapError(f"{source} is neither a photograph nor a list of paths in UTF-8.") from None
    names = [name for line in lines if (name := line.strip().strip('"'))]
    return [Input(name, folder / name if os.path.exists(folder / name) else Path(name)) for name in names]  # noqa: PTH110
