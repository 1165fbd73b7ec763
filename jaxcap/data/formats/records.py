"""Records as the rows of a table, in which a nested field is a column such as `report.findings`."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxcap.errors import JaxcapError

Field = tuple[str, ...]
"""These are the keys that lead to a value."""
_MOST_NESTED_FIELDS, _DEEPEST_FIELD = 1000, 8


class Records(NamedTuple):
    fields: Sequence[Field]
    numbered: Callable[[], Iterator[tuple[int, dict[str, Any]]]]
    """This yields each record with its line, or with its place from 1 if the format has no lines."""

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        for number, record in self.numbered():
            yield number, [record.get(f[0]) if len(f) == 1 else _follow(record, f) for f in self.fields]


def with_fields(numbered: Callable[[], Iterator[tuple[int, dict[str, Any]]]]) -> Records:
    """Finds the fields of records that have no schema, in one pass. The nested ones come last."""
    top: dict[Field, None] = {}
    nested: dict[Field, None] = {}

    def add_nested(path: Field, value: Any) -> None:
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and len(path) < _DEEPEST_FIELD and len(nested) < _MOST_NESTED_FIELDS:
                for key, inner in item.items():
                    nested[*path, key] = None
                    add_nested((*path, key), inner)

    for _, record in numbered():
        for key, value in record.items():
            top[key,] = None
            if isinstance(value, dict | list):
                add_nested((key,), value)
    return Records([*top, *nested], numbered)


def from_extra(module: str, extra: str, file: Path) -> Any:
    """Imports a reader that is too heavy to install for everyone."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise JaxcapError(
            f'{file} needs the {extra} extra. Install it with: pip install ".[{extra}]"'
        ) from None


def _follow(value: Any, path: Field) -> Any:
    """Returns the value at a path, or a list of them if the path leads through a list."""
    for place, key in enumerate(path):
        if isinstance(value, list):
            return [_follow(item, path[place:]) for item in value if isinstance(item, dict)]
        value = value.get(key) if isinstance(value, dict) else None
    return value
