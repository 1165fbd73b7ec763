"""`metrics.jsonl`, and the TensorBoard events that mirror it."""

import json
import os
import time
from pathlib import Path
from typing import Any

from jaxcap.files import remove, writing

FILE = "metrics.jsonl"
EVENTS = "tensorboard"


def read_log(folder: Path) -> list[dict[str, Any]]:
    path = folder / FILE
    # A run in progress may be half-way through its last line.
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class Log:
    """Writes as it is told and on no thread, so that a full disk is reported and a kill loses no row."""

    def __init__(self, folder: Path, size: int) -> None:
        """Cuts the log back to `size` bytes: what came after the checkpoint is about to happen again."""
        from tensorboardX.record_writer import RecordWriter

        self.path = folder / FILE
        with writing(self.path):
            self.path.touch()
            os.truncate(self.path, min(size, self.path.stat().st_size))
            remove(folder / EVENTS)
            (folder / EVENTS).mkdir()
            self._events = RecordWriter(
                str((folder / EVENTS / f"events.out.tfevents.{int(time.time())}").absolute())
            )
            self._write_event(file_version="brain.Event:2")
            for row in read_log(folder):
                self._mirror(row)

    def append(self, row: dict[str, Any]) -> int:
        """Gives the log's new size."""
        with writing(self.path), self.path.open("ab") as file:
            file.write(json.dumps(row).encode() + b"\n")
            self._mirror(row)
            return file.tell()

    def close(self) -> None:
        with writing(self.path):
            self._events.close()

    def _mirror(self, row: dict[str, Any]) -> None:
        scalars = [
            {"tag": key, "simple_value": value} for key, value in row.items() if isinstance(value, float)
        ]
        self._write_event(step=row["step"], summary={"value": scalars})

    def _write_event(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()
