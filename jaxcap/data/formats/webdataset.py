"""WebDataset's tar shards, in which the files that share a name up to its first dot are one record."""

import collections
import json
import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxcap.data.formats.records import Records, with_fields
from jaxcap.data.text import IMAGE_SUFFIXES, check_size, text_lines
from jaxcap.errors import JaxcapError

MAX_MEMBER_BYTES = 250_000_000
_TEXT_SUFFIXES = (".txt", ".text", ".caption", ".cls", ".json")


def read(file: Path, encoding: str | None) -> Records:
    check_size(file)
    return with_fields(lambda: enumerate(_records(file, encoding), 1))


def _records(file: Path, encoding: str | None) -> Iterator[dict[str, Any]]:
    try:
        with tarfile.open(file, "r:" if file.suffix.lower() == ".tar" else "r:gz") as archive:
            for members in _samples(file, archive):
                contents = {member.name: archive.extractfile(member).read() for member in members}  # type: ignore[union-attr]
                yield _record(file, contents, encoding)
    except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
        raise JaxcapError(f"{file} is an archive that cannot be read: {error}.") from error


def _samples(file: Path, archive: tarfile.TarFile) -> list[list[tarfile.TarInfo]]:
    """Groups the members by their key. `tar` itself stores a folder's files in no order."""
    samples, last, is_scattered = collections.defaultdict[str, list[tarfile.TarInfo]](list), None, False
    for member in archive:
        folder, name = posixpath.split(member.name)
        suffix = posixpath.splitext(name)[1].lower()
        if not member.isfile() or name.startswith(".") or suffix not in (*IMAGE_SUFFIXES, *_TEXT_SUFFIXES):
            continue
        if member.size > MAX_MEMBER_BYTES:
            raise JaxcapError(f"{file}: {member.name} is over the limit of {MAX_MEMBER_BYTES:,} bytes.")
        key = posixpath.join(folder, name.partition(".")[0])
        is_scattered |= key != last and key in samples
        samples[last := key].append(member)
    has_text = [any(member.name.lower().endswith(_TEXT_SUFFIXES) for member in s) for s in samples.values()]
    # A compressed archive can be read only from its start, so each jump back would read it all again.
    if 2 * sum(has_text) <= len(samples) or (is_scattered and file.suffix.lower() != ".tar"):
        raise JaxcapError(
            f"{file} is an archive, but no WebDataset shard, which has a .txt or .json after each image. "
            "Unpack it first."
        )
    return list(samples.values())


def _record(file: Path, contents: dict[str, bytes], encoding: str | None) -> dict[str, Any]:
    """Returns the `.json`'s fields, `image`, `label` from `.cls`, and `caption` or `text` from the `.txt`."""
    record: dict[str, Any] = {}
    images, texts = [], {}
    for name, content in contents.items():
        kind = posixpath.basename(name).partition(".")[2].lower()
        try:
            if posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES:
                images.append({"bytes": content, "path": posixpath.normpath(name)})
            elif kind.endswith("json"):
                fields = json.loads(content)
                record |= fields if kind == "json" and isinstance(fields, dict) else {kind: fields}
            else:
                texts[kind] = content.decode(encoding or "utf-8").removeprefix("\ufeff")
        except (ValueError, LookupError, RecursionError) as error:
            raise JaxcapError(f"{file}: cannot read {name}: {error}.") from None
    for kind, text in texts.items():
        if kind in ("txt", "text", "caption"):
            record |= {"caption": text_lines(text)} if images else {"text": text}
        else:
            record["label" if kind == "cls" else kind.rpartition(".")[0]] = text
    return record | ({"image": images[0] if len(images) == 1 else images} if images else {})
