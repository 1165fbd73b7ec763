"""A table of image, aspect, comment and score."""

from pathlib import Path

from jaxcap.config import Columns
from jaxcap.data.captions.records import Record
from jaxcap.data.captions.table import ID_COLUMNS, IMAGE_COLUMNS, cell_text
from jaxcap.data.critiques.aspects import Range, aspect_named, score_in
from jaxcap.data.critiques.comments import critical_sentences
from jaxcap.data.splits import split_named
from jaxcap.data.tables import read_table
from jaxcap.errors import JaxcapError

_USUAL = {
    "image": (*IMAGE_COLUMNS, *ID_COLUMNS),
    "aspect": ("aspect", "aspects"),
    "caption": ("comment", "comments", "critique", "caption", "text", "sentence"),
    "score": ("score", "scores", "rating"),
}


def read_critique_table(
    file: Path, columns: Columns, encoding: str | None, allowed: Range, language: str
) -> list[Record]:
    likely = [name for role, usual in _USUAL.items() for name in (*usual, getattr(columns, role)) if name]
    table = read_table(file, encoding=encoding, likely_columns=likely)
    names = [
        table.choose_column(f"--columns.{role}", getattr(columns, role), usual)
        for role, usual in _USUAL.items()
    ]
    if len(set(names)) < len(names):
        raise JaxcapError(f"{file}: the image, aspect, comment and score each need their own column.")
    groups = columns.group and table.choose_column("--columns.group", columns.group)
    splits = table.find_column(["split"], "Keep one.")
    records = []
    for line, cells in table.rows:
        where = f"{file}, line {line}"
        image, aspect, comment, score, group, split = (
            cell_text(where, cells.get(name)) if name else "" for name in (*names, groups, splits)
        )
        if not (image and aspect_named(aspect)):
            raise JaxcapError(f"{where} names no {'aspect' if image else 'image'}. Fill it in on every row.")
        if split and not split_named(split):
            raise JaxcapError(f"{where}: the split is {split!r:.40}. Use train, val or test.")
        record = Record(image, critical_sentences(comment, language), split_named(split), group or None)
        records.append(record._replace(aspect=aspect_named(aspect), score=score_in(score, allowed, where)))
    return records
