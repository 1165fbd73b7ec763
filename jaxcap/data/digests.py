"""Content hashes of files, remembered so that an unchanged file is read once."""

import collections
import hashlib
from collections.abc import Sequence
from pathlib import Path

from jaxcap.errors import JaxcapError
from jaxcap.files import cache_folder, read_json, write_json


def content_digests(paths: Sequence[Path]) -> tuple[dict[Path, str], dict[Path, str]]:
    """Each file's digest, and the reason for each file that cannot be read."""
    by_folder = collections.defaultdict(list)
    for path in paths:
        by_folder[path.parent].append(path)
    digests, failures = {}, {}
    for folder, files in by_folder.items():
        memo = cache_folder() / "digests" / f"{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:32]}.json"
        try:
            known = read_json(memo)
        except JaxcapError:
            known = {}
        fresh = {}
        for path in files:
            try:
                stat = path.stat()
                # The change time catches a replacement that keeps the size and the modification time.
                stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
                entry = known.get(path.name)
                if entry is None or entry[:3] != stamp:
                    with path.open("rb") as file:
                        entry = fresh[path.name] = [
                            *stamp,
                            hashlib.file_digest(file, "sha256").hexdigest()[:32],
                        ]
                digests[path] = entry[3]
            except OSError as error:
                failures[path] = f"Cannot read {path}: {error.strerror}."
        if fresh:
            write_json(memo, known | fresh)
    return digests, failures
