"""From photographs to features: the encoder, run over Grain's threads and joined to the feature store."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import PIL.Image
from jaxtyping import Array, Float16, UInt8

from jaxcap import console
from jaxcap.data.digests import content_digests
from jaxcap.data.feature_store import FeatureStore
from jaxcap.data.images import load_pixels
from jaxcap.data.own_features import read_features
from jaxcap.data.pipeline import prefetched
from jaxcap.errors import JaxcapError
from jaxcap.files import cache_folder, remote_cache
from jaxcap.nn.encoders import Encoder
from jaxcap.nn.linear import frozen
from jaxcap.nn.precision import resolve_precision, use_precision
from jaxcap.remote import Mirror
from jaxcap.training import hosts
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)

Photograph = Path | PIL.Image.Image
Features = Float16[np.ndarray, "regions channels"]


class FeatureExtractor:
    def __init__(self, encoder: Encoder, precision: str = "float32", devices: Devices | None = None) -> None:
        self.encoder = encoder
        self.precision = resolve_precision(precision) if encoder.follows_precision else "float32"
        self.devices = devices or Devices(jax.local_devices())
        with use_precision(self.precision):
            self.params = self.devices.replicate(frozen(encoder.params))
        self.apply = self.devices.map_examples(self._apply)

    def _apply(self, params: Any, pixels: UInt8[Array, "images size size 3"]) -> Float16[Array, "images ..."]:
        with use_precision(self.precision):
            return self.encoder.apply(params, pixels)

    def extract(self, photographs: Sequence[Photograph]) -> Iterator[Features | JaxcapError]:
        """Each photograph's features, or the reason that it has none, in order."""
        if self.encoder.module is None:
            yield from prefetched(photographs, self._read_own, threads=2)
            return
        # One image at a time stays in a CPU's cache, and two threads keep its cores busy between layers.
        each, threads = (1, 2) if self.devices.are_cpus else (64, 16)
        size = self.devices.batch_size(len(photographs), each)
        chunks = [photographs[start : start + size] for start in range(0, len(photographs), size)]
        for results in prefetched(chunks, lambda chunk: self._extract_chunk(chunk, size), threads):
            yield from results

    def stacked(
        self, results: Sequence[Features | JaxcapError], size: int
    ) -> Float16[np.ndarray, "size regions channels"]:
        """A batch, with zeros in the place of each failure and after the last result."""
        rows, columns, channels = self.encoder.feature_shape
        batch = np.zeros((size, rows * columns, channels), np.float16)
        for row, result in enumerate(results):
            batch[row] = 0 if isinstance(result, JaxcapError) else result
        return batch

    def _read_own(self, file: Photograph) -> Features | JaxcapError:
        try:
            return read_features(
                file if isinstance(file, Path) else Path("an image"), *self.encoder.feature_shape[1:]
            )
        except JaxcapError as error:
            return error

    def _extract_chunk(self, chunk: Sequence[Photograph], size: int) -> list[Features | JaxcapError]:
        side = self.encoder.module.image_size
        pixels = np.zeros((size, side, side, 3), np.uint8)
        errors: dict[int, JaxcapError] = {}
        for row, photograph in enumerate(chunk):
            try:
                pixels[row] = load_pixels(photograph, side)
            except JaxcapError as error:
                errors[row] = error
        grids = np.asarray(self.apply(self.params, self.devices.split(pixels)))
        return [errors.get(row, grids[row].reshape(-1, grids.shape[-1])) for row in range(len(chunk))]

    def stored(
        self, paths: Sequence[Path], scratch: Path | None = None
    ) -> tuple[FeatureStore, dict[Path, str], dict[Path, str]]:
        """The store, once it holds the photographs; each one's key in it; and why any is left out.

        The store is in the cache, unless a `scratch` folder is given.
        """
        name = f"features/{self.encoder.fingerprint[:32]}{'-bfloat16' * (self.precision == 'bfloat16')}"
        store = FeatureStore(scratch or cache_folder() / name)
        bucket = Mirror(f"{remote_cache()}/{name}", store.folder) if remote_cache() and not scratch else None
        digests, failures = content_digests(paths)
        wanted = sorted({digest: path for path, digest in digests.items()}.items())
        reasons: dict[str, str] = {}
        # Each host encodes its share. With a cache in common, that leaves nothing for the second pass.
        for part in (wanted[jax.process_index() :: jax.process_count()], wanted):
            if bucket:
                bucket.pull(exact=False)
            store.refresh()
            missing = {digest: path for digest, path in part if digest not in store and digest not in reasons}
            if missing:
                kept = "" if scratch else f"; their features are cached in {store.folder}"
                log.info(f"Encoding {len(missing):,} images{kept}")
                store.add(self._encoded(missing, reasons), after_shard=bucket.push if bucket else None)
            hosts.wait_for_all()
        failures |= {path: reasons[digest] for path, digest in digests.items() if digest in reasons}
        return store, {path: digest for path, digest in digests.items() if path not in failures}, failures

    def _encoded(self, paths: Mapping[str, Path], reasons: dict[str, str]) -> Iterator[tuple[str, Features]]:
        """Each digest with its features. One that has none goes into `reasons`."""
        with console.progress("Encoding images", len(paths)) as advance:
            for digest, result in zip(paths, self.extract(list(paths.values())), strict=True):
                advance(1)
                if isinstance(result, JaxcapError):
                    reasons[digest] = str(result)
                else:
                    yield digest, result
