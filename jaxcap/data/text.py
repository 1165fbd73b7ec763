"""Reading plain or gzipped text files as streams of lines, within limits on their size."""

import contextlib
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jaxcap.errors import JaxcapError

MAX_LINE_LENGTH = 10_000_000
MAX_EXPANSION, SMALL_FILE_BYTES = 100, 10_000_000
"""Past that many bytes, a file may unpack to at most so many times its size. Real text stays under 30."""
SHEET_SUFFIXES = (".xlsx", ".xlsm")
WORKBOOK_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
"""These are the workbooks that no reader here opens."""
_READABLE = ".jpg .jpeg .jpe .jfif .mpo .png .webp .gif .bmp .tif .tiff .pbm .pgm .ppm .pnm .avif"
_UNREADABLE = ".heic .heif .jxl .jp2 .dng .cr2 .cr3 .nef .arw .orf .raf .rw2"
IMAGE_SUFFIXES = frozenset(f"{_READABLE} {_UNREADABLE}".split())


def content_suffix(path: Path) -> str:
    """Returns `.csv` for both `a.CSV` and `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise JaxcapError(
            f"{path} is a workbook of a kind that is not read. Save it as .xlsx, or as 'CSV UTF-8'."
        )


def check_size(path: Path, limit: float = math.inf) -> None:
    """Refuses a file that unpacks to over `limit` bytes, or to far more than real data does."""
    with _explained(path):
        size = packed = path.stat().st_size
        allowed = min(limit, max(SMALL_FILE_BYTES, MAX_EXPANSION * packed))
        if path.suffix.lower() in (".gz", ".tgz") and path.is_file():
            with gzip.open(path) as file:
                size = file.seek(int(allowed) + 1)  # this unpacks in small pieces, and stops at the end
    if size > allowed:
        cure = "Give a part of it" if allowed == limit else "If it really is that large, unpack it first"
        raise JaxcapError(f"{path} is over the limit of {allowed:,} bytes, once unpacked. {cure}.")


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Opens a plain or gzipped file, once its size has been checked."""
    check_size(path)
    with _explained(path), _opener(path)(path, "rb") as stream:
        yield stream


def read_start(path: Path, encoding: str | None) -> str:
    """Returns the start of a file, by which to tell its format. Any fault is left for its reader to name."""
    with contextlib.suppress(OSError, EOFError, zlib.error, LookupError), _opener(path)(path, "rb") as stream:
        return stream.read(1 << 16).decode(encoding or "utf-8", "replace").removeprefix("\ufeff")
    return ""


def read_whole(path: Path, encoding: str | None) -> str:
    with _decoded(path, encoding, False), open_bytes(path) as stream:
        return stream.read().decode(encoding or "utf-8").removeprefix("\ufeff")


def text_lines(text: str) -> list[str]:
    """Returns the lines that are not empty."""
    return [line.strip() for line in re.split("[\r\n]", text) if line.strip()]


def read_lines(
    source: Path | BinaryIO,
    encoding: str | None = None,
    *,
    only_utf8: bool = False,
    newline: str | None = None,
) -> Iterator[str]:
    """Yields the lines of a text file. Only CR and LF end a line: U+0085 and its kind are text."""
    path = source if isinstance(source, Path) else Path("standard input")
    if isinstance(source, Path):
        refuse_workbook(path)
        if path.suffix.lower() in SHEET_SUFFIXES:
            raise JaxcapError(f"{path} is a workbook, and this input must be text. Save it as 'CSV UTF-8'.")
        check_size(path)
    with (
        _decoded(path, encoding, only_utf8),
        _explained(path),
        _opener(path)(path, "rb") if isinstance(source, Path) else source as raw,
        io.TextIOWrapper(raw, encoding or "utf-8", newline=newline) as file,
    ):
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(line) > MAX_LINE_LENGTH:
                raise JaxcapError(
                    f"{path}, line {number}: over the limit of {MAX_LINE_LENGTH:,} characters. "
                    "Give each record its own line."
                )
            yield line.removeprefix("\ufeff")  # Files joined end to end have a BOM in the middle too.


def read_sentences(file: Path | BinaryIO, encoding: str | None = None) -> Iterator[str]:
    """Yields a sentence for each line that `wc -l` counts: a stray CR, as WMT's files have, is white space.

    CR ends lines only in a file that has no LF at all.
    """
    lines = read_lines(file, encoding, newline="\n")
    first = list(itertools.islice(lines, 1))
    if first and not first[0].endswith("\n"):
        first = first[0].removesuffix("\r").split("\r")
    for line in itertools.chain(first, lines):
        yield line.removesuffix("\n").removesuffix("\r")


def unquote(cell: str) -> str:
    """Takes off the quotes that a spreadsheet puts around a whole cell. Any others are text."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"(?:[^"]++|"")*+"', cell) else cell


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise JaxcapError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


@contextlib.contextmanager
def _decoded(path: Path, encoding: str | None, only_utf8: bool) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        flag = "" if only_utf8 else ", or name its encoding, as in --encoding=cp1252 or --encoding=utf-16"
        raise JaxcapError(f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8{flag}.") from None
    except LookupError:
        raise JaxcapError(f"--encoding={encoding} is not a text encoding; try cp1252 or utf-16.") from None


def _opener(path: Path) -> Any:
    return gzip.open if path.suffix.lower() == ".gz" else open
