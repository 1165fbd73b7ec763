"""JSON lines, and a JSON list of records. Hugging Face's `to_json` writes lines under the name `.json`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxcap.data.formats.records import Records, with_fields
from jaxcap.data.text import check_size, read_lines, read_start, read_whole
from jaxcap.errors import JaxcapError

MAX_LIST_BYTES = 1_000_000_000  # A list is parsed whole.
_LIST, _LINES = re.compile(r"\s*\[\s*\{"), re.compile(r"\s*\{.*\}[ \t\r]*\n\s*\{")


def holds_records(file: Path, encoding: str | None) -> bool:
    start = read_start(file, encoding)
    return bool(_LIST.match(start) or _LINES.match(start))


def read(file: Path, encoding: str | None) -> Records:
    if not _LIST.match(read_start(file, encoding)):
        return with_fields(lambda: _lines(file, encoding))
    check_size(file, MAX_LIST_BYTES)
    try:
        records = json.loads(read_whole(file, encoding), strict=False)
    except (ValueError, RecursionError) as error:
        raise JaxcapError(f"{file} is not valid JSON: {error}.") from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise JaxcapError(f"{file}: item {number} of the list is not a JSON object. Each must be one.")
    return with_fields(lambda: enumerate(records, 1))


def _lines(file: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(read_lines(file, encoding), 1):
        try:
            record = json.loads(line, strict=False) if line.strip() else {}
        except (ValueError, RecursionError) as error:
            raise JaxcapError(
                f"{file}, line {number}: not valid JSON ({getattr(error, 'msg', error)}). "
                "Each line must hold one whole object, or the file one list of them."
            ) from None
        if not isinstance(record, dict):
            raise JaxcapError(f"{file}, line {number}: not a JSON object. Each line must hold one.")
        if line.strip():
            yield number, record
