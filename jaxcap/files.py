"""Writing files so that nothing half-written is ever read."""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

from jaxcap.errors import JaxcapError

PARTIAL = ".partial-"


def cache_folder() -> Path:
    """The local cache: `JAXCAP_CACHE`, else the user's cache folder."""
    return Path(os.environ.get("JAXCAP_CACHE") or platformdirs.user_cache_dir("jaxcap")).expanduser()


@contextlib.contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yields a scratch path, for a file or a folder, that takes `path`'s name only if the block ends well."""
    scratch = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(path)
    except OSError as error:
        raise JaxcapError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    """Deletes a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with written_whole(path) as scratch:
        scratch.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise JaxcapError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise JaxcapError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError:
        raise JaxcapError(f"{path} nests too deeply to be read as JSON.") from None
