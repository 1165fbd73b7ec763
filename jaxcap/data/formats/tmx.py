"""Translation memories in TMX, as a table with a column for each language."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from jaxcap.data.formats.records import Records, with_fields
from jaxcap.data.text import open_bytes
from jaxcap.errors import JaxcapError

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"


def read(file: Path, encoding: str | None) -> Records:
    return with_fields(lambda: enumerate(_units(file), 1))


def _units(file: Path) -> Iterator[dict[str, Any]]:
    """Yields each unit's segments. Inline elements hold the original's own markup, which stays as text."""
    open_elements: list[ElementTree.Element] = []
    try:
        with open_bytes(file) as stream:
            for event, element in ElementTree.iterparse(stream, ("start", "end")):
                if event == "start":
                    open_elements.append(element)
                    continue
                open_elements.pop()
                if element.tag.rpartition("}")[2] == "tu" and open_elements:
                    unit: dict[str, Any] = {}
                    for variant in element.iterfind("{*}tuv"):
                        language = (variant.get(_LANGUAGE) or variant.get("lang") or "").lower()
                        text = "".join(part for seg in variant.iterfind("{*}seg") for part in seg.itertext())
                        unit.setdefault(language, text)
                    yield unit
                    open_elements[-1].remove(element)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise JaxcapError(f"{file} is not valid XML: {error}.") from None
