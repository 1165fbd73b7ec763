"""What every task does before its first step: start a run folder, or check the one that resumes."""

import logging
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxcap.config import Config, Rewarded
from jaxcap.files import digest_of, read_bytes, read_json, write_bytes, write_json
from jaxcap.nn.decoder import Decoder
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import resolve_precision
from jaxcap.objectives.rewards import parse_reward
from jaxcap.tasks import saved_config
from jaxcap.tasks.run import Run
from jaxcap.tasks.run_folder import RECORD, RunFolder, read_kept
from jaxcap.tasks.writing.writer import Writer
from jaxcap.training import hosts
from jaxcap.training.devices import Devices
from jaxcap.user_code import fault_in

log = logging.getLogger(__name__)


class Beginning:
    def __init__(self, config: Config, folder: RunFolder, devices: Devices, parent: Run | None) -> None:
        self.config, self.folder, self.devices, self.parent = config, folder, devices, parent
        self.saved = hosts.decide(folder.resumable)
        """The config of the run that resumes, if one does."""
        self.digests: dict[str, str | None] = {}
        """The contents behind the flags that hold paths, by flag, and those of the kept files, by name."""
        self._before = None
        if self.saved:
            folder.check_resumable(self.saved, config)
            self._before = hosts.decide(lambda: read_json(folder.path / RECORD))["digests"]
        self.note({"init_from": _weights_digest(parent), "objective.reward": _reward_digest(config)})

    def note(self, digests: Mapping[str, str | None]) -> None:
        """Refuses to resume with other contents."""
        self.digests |= digests
        for flag, digest in digests.items():
            if self._before is not None and self._before.get(flag) != digest:
                what = "its content or splits differ" if flag == "data" else "its content differs"
                raise self.folder.refusal(f"other --{flag}: {what}")

    def announce(self, data: str, sizes: str) -> None:
        config = self.config
        generated = f"generated {config.generated_data}, with a model scaled to them (no --data)"
        data = config.data_name if config.is_generated else data
        log.info(f"Data: {f'{config.data} ({data})' if config.data else generated}: {sizes}")
        log.info(f"Devices: {self.devices}, with {resolve_precision(config.precision)} products")

    def kept_files(
        self, names: tuple[str, ...], build: Callable[[], list[bytes]], *, inherits: bool = True
    ) -> list[bytes]:
        """Files such as the vocabulary: the run's own, or its starting run's, or else new ones."""

        def files() -> list[bytes]:
            earlier = (
                self.folder.path if self.saved else self.parent.folder if self.parent and inherits else None
            )
            return read_kept(earlier, names) if earlier else build()

        contents = list(hosts.decide(files))
        self.digests |= {name: digest_of(content) for name, content in zip(names, contents, strict=True)}
        return contents

    def first_weights(
        self, writer: Writer, source_shape: tuple[int, ...], *, inherits: bool = True
    ) -> Params:
        weights = (
            self.parent._weights if self.parent and inherits else self._fresh_weights(writer, source_shape)
        )
        count, words = sum(leaf.size for leaf in jax.tree.leaves(weights)), writer.vocabulary
        log.info(f"Model: {type(writer.model).__name__}, {count:,} weights, {len(words):,} {words.kind}s")
        return weights

    def write(self, record: Mapping[str, Any], files: Mapping[str, bytes | None]) -> None:
        """The files that never change, unless the run resumes."""

        def write() -> None:
            # Read first: this may be the very copy that is about to be cleared.
            contents = {**files, saved_config.MODEL_FILE: saved_config.model_source(self.config.model)}
            self.folder.clear()
            # The config comes first, since it marks the folder as a run.
            write_json(self.folder.path / saved_config.FILE, saved_config.to_saved(self.config))
            write_json(self.folder.path / RECORD, record)
            for name, content in contents.items():
                if content:
                    write_bytes(self.folder.path / name, content)

        if not self.saved:
            hosts.decide(write)

    def _fresh_weights(self, writer: Writer, source_shape: tuple[int, ...]) -> Params:
        is_users = bool(saved_config.model_source(writer.model))
        try:
            weights = jax.device_get(writer.first_weights(self.config.seed, source_shape))
            if is_users and isinstance(
                writer.model, Decoder
            ):  # some faults, such as nn.Dropout, show only in use
                writer.readout_shapes(source_shape)
            return weights
        except Exception as error:
            if not is_users:
                raise
            raise fault_in(Path(str(sys.modules[type(writer.model).__module__].__file__)), error) from error


def _weights_digest(run: Run | None) -> str | None:
    return digest_of(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(run._weights))) if run else None


def _reward_digest(config: Config) -> str | None:
    terms = parse_reward(config.objective.reward) if isinstance(config.objective, Rewarded) else ()
    sources = [read_bytes(term.file) for term in terms if term.file]
    return digest_of(b"".join(sources)) if sources else None
