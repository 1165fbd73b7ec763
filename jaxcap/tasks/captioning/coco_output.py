"""Captions as a COCO results file."""

import collections
import json
from collections.abc import Sequence
from pathlib import Path

from jaxcap.data.captions import coco_image_id
from jaxcap.errors import JaxcapError, name_some
from jaxcap.files import read_bytes, write_json
from jaxcap.tasks.captioning.inputs import Input
from jaxcap.tasks.outputs import OutputFile


class CocoFile(OutputFile):
    def __init__(self, place: str, inputs: Sequence[Input]) -> None:
        self._ids = _image_ids(inputs)
        super().__init__(place)

    def may_replace(self) -> bool:
        return _is_coco_results(read_bytes(self.path))

    def write(self) -> None:
        captions = zip(self._ids, (each.output for each in self.predictions), strict=True)
        write_json(
            self.path, [{"image_id": id, "caption": text} for id, text in captions if text is not None]
        )


def _is_coco_results(content: bytes) -> bool:
    try:
        entries = json.loads(content)
        ids = {entry["image_id"] for entry in entries if entry.keys() == {"image_id", "caption"}}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False
    return isinstance(entries, list) and len(ids) == len(entries)


def _image_ids(inputs: Sequence[Input]) -> list[int | None]:
    ids = [_id_in(Path(each.name)) if each.image_id is None else each.image_id for each in inputs]
    if unnumbered := [each.name for each, id in zip(inputs, ids, strict=True) if id is None]:
        raise JaxcapError(
            f"COCO's format needs a whole number for each image, and these names hold none: "
            f"{name_some(unnumbered)}.\nGive an image_info file as the input, or end --output in .csv."
        )
    if repeated := [id for id, count in collections.Counter(ids).items() if count > 1]:
        raise JaxcapError(f"Several inputs have the same image id: {name_some(repeated)}. Keep one of each.")
    return ids


def _id_in(name: Path) -> int | None:
    return int(name.stem) if name.stem.isdecimal() else coco_image_id(name)
