"""Parquet, with the images and class names that Hugging Face `datasets` writes into it."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxcap.data.formats.records import Field, Records, from_extra
from jaxcap.errors import JaxcapError

_BATCH_BYTES, _MOST_BATCH_ROWS = 8_000_000, 4096


def read(file: Path, encoding: str | None) -> Records:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
    classes = _class_names(schema.metadata or {})

    def numbered() -> Iterator[tuple[int, dict[str, Any]]]:
        with _opened(file) as parquet:
            records = (record for batch in _batches(parquet) for record in batch.to_pylist())
            for number, record in enumerate(records, 1):
                for column, names in classes.items():
                    if isinstance(label := record.get(column), int):
                        record[column] = names[label] if 0 <= label < len(names) else None  # -1 is no label
                yield number, record

    nested = [path for column in schema for path in _inside((column.name,), column.type)]
    return Records([*((name,) for name in schema.names), *nested], numbered)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    arrow, parquet = (from_extra(module, "parquet", file) for module in ("pyarrow", "pyarrow.parquet"))
    try:
        # With a buffer, a column is read page by page, and not a whole row group at once.
        with parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as opened:
            yield opened
    except (arrow.ArrowException, OSError) as error:
        raise JaxcapError(f"Cannot read {file} as Parquet: {str(error).splitlines()[0]}") from error


def _batches(parquet: Any) -> Iterator[Any]:
    for index in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(index)
        rows = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), _MOST_BATCH_ROWS)
        yield from parquet.iter_batches(rows, [index], use_threads=False)


def _inside(path: Field, kind: Any) -> Iterator[Field]:
    """Yields the fields of a struct, or of a list's structs."""
    kind = getattr(kind, "value_type", kind)
    for field in getattr(kind, "fields", ()):
        yield (*path, field.name)
        yield from _inside((*path, field.name), field.type)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Returns the names behind the numbers of each `ClassLabel` column."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            name: kind["names"]
            for name, kind in features.items()
            if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"
        }
    except (KeyError, ValueError, TypeError):
        return {}
