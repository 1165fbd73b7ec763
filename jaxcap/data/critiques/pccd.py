"""The Photo Critique Captioning Dataset (Chang, Lu and Chen 2017)."""

from pathlib import Path

from jaxcap.data.captions.records import Record
from jaxcap.data.critiques.aspects import PCCD_ASPECTS, Range, score_in
from jaxcap.data.critiques.comments import critical_sentences
from jaxcap.errors import JaxcapError
from jaxcap.files import read_json

FILES = ("guru.json", "raw.json")
_PLACEHOLDER = "Name"
"""What anonymised copies have for each person's name."""


def read_pccd(file: Path, allowed: Range, language: str) -> list[Record]:
    """A record for each aspect of each photograph. One that was not reviewed has no sentence and no score."""
    content = read_json(file)
    if not isinstance(content, list):
        raise JaxcapError(f"{file} is not PCCD's list of critiques. Give that, or a table with aspects.")
    records = []
    for number, entry in enumerate(content, 1):
        where = f"{file}, record {number}"
        if not isinstance(entry, dict) or not isinstance(entry.get("title"), str):
            raise JaxcapError(f"{where}: expected one of PCCD's critiques, with a title.")
        where, scores = f"{where} ({entry['title']:.60})", entry.get("score")
        if not isinstance(scores, list) or len(scores) != len(PCCD_ASPECTS):
            raise JaxcapError(f"{where}: expected a list of {len(PCCD_ASPECTS)} scores.")
        people = f"{entry.get('photographer') or ''} {entry.get('reviewer') or ''} {_PLACEHOLDER}"
        names = [name for name in people.split() if len(name) > 2 and name.istitle()]
        for aspect, cell in zip(PCCD_ASPECTS, scores, strict=True):
            comment = entry.get(aspect) or ""
            if not isinstance(comment, str):
                raise JaxcapError(f"{where}: the comment on {aspect} is not text.")
            sentences, score = (
                critical_sentences(comment, language, names),
                score_in(cell, allowed, f"{where}, {aspect}"),
            )
            records.append(Record(entry["title"], sentences, folder="full", aspect=aspect, score=score))
    return records


def bare_photograph(title: str, file: Path, images: Path | None) -> Path | None:
    """One that is named by its title alone, with no suffix."""
    folder = images or file.parent / "images"
    return next(
        (path.resolve() for path in (folder / "full" / title, folder / title) if path.is_file()), None
    )
