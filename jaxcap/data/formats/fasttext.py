"""fastText's lines, such as `__label__good A lovely stay`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxcap.data.formats.records import Records
from jaxcap.data.text import read_sentences, read_start
from jaxcap.errors import JaxcapError

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
# A table has a separator, and no space, straight after such a label.
_FIRST_LINE = re.compile(r'\s*(?:__label__[^\s,;|"]+[ \t]|[^\n]* __label__\S+[ \t\r]*(?:\n|$))')


def is_fasttext(file: Path, encoding: str | None) -> bool:
    return bool(_FIRST_LINE.match(read_start(file, encoding)))


def read(file: Path, encoding: str | None) -> Records:
    def numbered() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(read_sentences(file, encoding), 1):
            if len(labels := set(_LABEL.findall(line))) > 1:
                raise JaxcapError(
                    f"{file}, line {number} has {len(labels)} labels, and a document takes one."
                )
            if line.strip():
                yield number, {"label": min(labels, default=""), "text": _LABEL.sub("", line).strip()}

    return Records([("label",), ("text",)], numbered)
