"""Sentence pairs from a table, with or without a header."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from jaxcap.config import Config
from jaxcap.data import columns
from jaxcap.data.parallel.lines import Pair
from jaxcap.data.tables import Table
from jaxcap.errors import JaxcapError
from jaxcap.languages import language_code, language_in_header

_USUAL = {
    "source": ("source", "src", "source_text", "sentence1"),
    "target": ("target", "tgt", "trg", "translation", "target_text", "sentence2"),
}


class PairTable:
    def __init__(self, path: Path, config: Config) -> None:
        self._languages = [language for language in config.direction if language]
        self._codes = [language_code(language) for language in self._languages]
        usual_name = columns.known_names(config, (*_USUAL["source"], *_USUAL["target"], *self._languages))

        def known_name(cell: str) -> str | None:
            code = self._language_in(cell)
            is_variant = code and self._codes == [code, code]  # as with en-US and en-GB
            return usual_name(cell) or (cell if is_variant else code)

        self._table = table = Table(path, config, known_name, "rare")
        if len(table.columns) < 2:
            raise columns.UnclearColumn(
                table,
                "--columns.target",
                f"{path} has one column, and a table of pairs needs two.\n"
                "Put a tab between each line's two sentences, or name the separator with --table.separator.",
            )
        self._columns = [
            columns.choose_column(table, role, self._usual(side)) for side, role in enumerate(_USUAL)
        ]
        if self._columns[0] == self._columns[1]:
            raise JaxcapError(f"{path}: --columns.source and --columns.target name the same column.")
        self._split_of = columns.split_reader(table, self._columns)

    def pairs(self) -> Iterator[Pair]:
        for row in self._table.rows():
            source, target = (self._table.text(row.line, row.cells[column]) for column in self._columns)
            if source != target:  # A text such as "null" may well be its own translation.
                source, target = (self._table.value(row.line, text) for text in (source, target))
            yield Pair(row.line, source, target, self._split_of(row))

    def _language_in(self, cell: str) -> str | None:
        return language_in_header(cell, tuple(filter(None, self._codes)))

    def _usual(self, side: int) -> list[int]:
        """Returns the columns that the header gives to the source or the target, or else its position."""
        table = self._table
        named = [self._language_in(name) for name in table.own_names] if table.has_header else []
        if self._languages:
            by_code = [column for column, code in enumerate(named) if code and code == self._codes[side]]
            if found := columns.columns_named(table, [self._languages[side]]) or by_code:
                return found
        by_role = [columns.columns_named(table, names) for names in _USUAL.values()]
        if by_role[side] or len(table.columns) > 2 or all(named or [None]):
            return by_role[side]
        if table.has_header and side and columns.columns_named(table, ["id"]):
            return []
        # Of two columns, the header may name just the other one.
        other_code = self._codes[1 - side] if self._codes else None
        if other := by_role[1 - side] or [
            column for column, code in enumerate(named) if code and code == other_code
        ]:
            return [1 - other[0]]
        if any(named):
            return []
        pieces = [
            language_code(piece) for piece in re.split(r"[-_.]", table.path.name) if len(piece) in (2, 3)
        ]
        is_backwards = (
            self._codes[::-1] in map(list, itertools.pairwise(pieces)) and len(set(self._codes)) > 1
        )
        return [1 - side if is_backwards else side]
