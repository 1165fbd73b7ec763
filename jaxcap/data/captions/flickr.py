"""Flickr8k and Flickr30k: token files, and the lists of each split's images."""

import logging
import re
from collections import defaultdict
from pathlib import Path

from jaxcap.data.captions.records import Record, warn_skipped
from jaxcap.data.images import list_files
from jaxcap.data.splits import fold, split_named
from jaxcap.data.tables import read_lines, unquote
from jaxcap.errors import JaxcapError

logger = logging.getLogger(__name__)

TOKEN_FILE = re.compile(r".*\.token(\.txt)?(\.gz)?", re.IGNORECASE)
# As released, or as a spreadsheet saves it again. Text after a second tab would be another column.
_TOKEN_LINE = re.compile(r'"?([^\t,;#]++)#\d++"?(?:(?: *+[\t,;]|\s)([^\t]*+))?')
_TITLE_LINES = 30
_SPLIT_LIST = re.compile(r"(?:flickr_?\d+k[._])?([a-z]+?)(?:_?images)?\.txt", re.IGNORECASE)


def is_flickr(file: Path, encoding: str | None) -> bool:
    first = next(filter(None, map(str.strip, read_lines(file, encoding))), "")
    # A table's title, such as "Batch #2", looks the same but names no file.
    match = _TOKEN_LINE.fullmatch(first)
    return bool(TOKEN_FILE.fullmatch(file.name) or (match and re.search(r"\.\w+$", match[1])))


def read_flickr(file: Path, encoding: str | None) -> list[Record]:
    records, above = [], []
    for number, line in enumerate(map(str.strip, read_lines(file, encoding)), 1):
        if match := _TOKEN_LINE.fullmatch(line):
            records.append(Record(match[1].strip(), [unquote(match[2] or "")]))
        elif line.strip(",;"):
            above.append(number)  # A title, unless it names an image or comes too late.
            if records or len(above) > _TITLE_LINES or re.search(r"\.\w{3,4}#\d", line):
                raise JaxcapError(
                    f"{file}, line {number}: expected 'name.jpg#0<TAB>caption', but found {line[:60]!r}."
                )
    warn_skipped(file, "lines above the first caption", above)
    return records


def apply_split_lists(file: Path, records: list[Record], encoding: str | None) -> list[Record]:
    """Takes splits from the lists beside `file`, such as Flickr_8k.devImages.txt or val.txt."""
    # Flickr30k's lists leave out the suffix.
    spellings = {r.name: (fold(r.name), fold(r.name).rpartition(".")[0]) for r in records}
    captioned = {spelling for both in spellings.values() for spelling in both}
    splits_of: dict[str, set[str]] = defaultdict(set)
    for path in list_files(file.parent, depth=0):
        if path != file and (match := _SPLIT_LIST.fullmatch(path.name)) and (split := split_named(match[1])):
            listed = set(map(unquote, read_lines(path, encoding))) - {""}
            strangers = sorted(name for name in listed if fold(name) not in captioned)
            if len(strangers) == len(listed):
                logger.warning("%s names no image as %s does, so it sets no split.", path, file.name)
                continue
            warn_skipped(path, "listed images without a caption", strangers)
            for name in listed:
                splits_of[fold(name)].add(split)
    if not splits_of:
        return records
    # An image on two lists gets a record for each, and is refused with those of every other layout.
    placed = []
    for record in records:
        splits = sorted(split for name in spellings[record.name] for split in splits_of[name])
        placed += [record._replace(split=split) for split in dict.fromkeys(splits)] or [record]
    return placed
