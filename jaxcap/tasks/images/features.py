"""Running the encoder over images, on Grain's threads, and keeping the features in the store."""

import copy
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import PIL.Image
from jaxtyping import Array, Float16, Int, UInt8

from jaxcap import console
from jaxcap.data.captions.records import CaptionedImage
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

Image = Path | PIL.Image.Image
Features = Float16[np.ndarray, "regions channels"]
FeatureReader = Callable[[Int[np.ndarray, " images"]], Float16[np.ndarray, "images regions channels"]]
"""It returns the features of the images with these indices."""


def decoding_threads() -> int:
    """Returns how many threads decode images for an accelerator. Each holds a batch, so there is a limit."""
    return min(os.cpu_count() or 1, 64)


class FeatureExtractor:
    def __init__(self, encoder: Encoder, precision: str = "float32", devices: Devices | None = None) -> None:
        self.encoder = encoder
        self.precision = resolve_precision(precision) if encoder.follows_precision else "float32"
        self.devices = devices or Devices.local()
        self._winograd_kernels = jax.jit(encoder.winograd_kernels)
        self.params = self._on_devices(encoder.params)
        self.apply = self.devices.map_examples(self._apply)

    def with_params(self, params: Any) -> "FeatureExtractor":
        """Returns an extractor with fine-tuned parameters, which shares this one's compiled function."""
        tuned = copy.copy(self)
        tuned.params = self._on_devices(jax.device_get(params))
        return tuned

    def _on_devices(self, params: Any) -> Any:
        has_kernels = (
            self.devices.are_cpus and params and self.encoder.module and not self.encoder.follows_precision
        )
        kernels = self._winograd_kernels(params) if has_kernels else None
        with use_precision(self.precision):
            return self.devices.replicate((frozen(params), kernels))

    def _apply(self, params: Any, pixels: UInt8[Array, "images size size 3"]) -> Float16[Array, "images ..."]:
        with use_precision(self.precision):
            return self.encoder.apply(params[0], pixels, params[1])

    def extract(self, images: Sequence[Image]) -> Iterator[Features | JaxcapError]:
        """Yields each image's features, or the reason that it has none, in order."""
        if self.encoder.module is None:
            yield from prefetched(images, self._read_own, threads=2)
            return
        # A few images at a time stay in a CPU's cache, and two threads keep its cores busy between layers.
        per_device, threads = (4, 2) if self.devices.are_cpus else (64, decoding_threads())
        size = self.devices.batch_size(len(images), per_device)
        chunks = [images[start : start + size] for start in range(0, len(images), size)]
        for results in prefetched(chunks, lambda chunk: self._extract_chunk(chunk, size), threads):
            yield from results

    def stacked(
        self, results: Sequence[Features | JaxcapError]
    ) -> Float16[np.ndarray, "images regions channels"]:
        """Returns a batch, with zeros in the place of each failure."""
        rows, columns, channels = self.encoder.feature_shape
        batch = np.zeros((len(results), rows * columns, channels), np.float16)
        for row, result in enumerate(results):
            batch[row] = 0 if isinstance(result, JaxcapError) else result
        return batch

    def _read_own(self, file: Image) -> Features | JaxcapError:
        try:
            return read_features(
                file if isinstance(file, Path) else Path("an image"), *self.encoder.feature_shape[1:]
            )
        except JaxcapError as error:
            return error

    def _extract_chunk(self, chunk: Sequence[Image], size: int) -> list[Features | JaxcapError]:
        side = self.encoder.module.image_size
        pixels = np.zeros((size, side, side, 3), np.uint8)
        errors: dict[int, JaxcapError] = {}
        for row, image in enumerate(chunk):
            try:
                pixels[row] = load_pixels(image, side, self.encoder.module.resampling)
            except JaxcapError as error:
                errors[row] = error
        grids = np.asarray(self.apply(self.params, self.devices.split(pixels)))
        return [errors.get(row, grids[row].reshape(-1, grids.shape[-1])) for row in range(len(chunk))]

    def stored(self, images: Sequence[CaptionedImage], scratch: Path | None = None) -> FeatureReader:
        """Encodes the images that the store lacks. It is in the cache, unless a `scratch` folder is given."""
        name = f"features/{self.encoder.fingerprint[:32]}{'-bfloat16' * (self.precision == 'bfloat16')}"
        store = FeatureStore(scratch or cache_folder() / name)
        bucket = Mirror(f"{remote_cache()}/{name}", store.folder) if remote_cache() and not scratch else None
        wanted = sorted({image.digest: image.path for image in images}.items())
        # Each host encodes its share. With a cache in common, that leaves nothing for the second pass.
        for part in (wanted[jax.process_index() :: jax.process_count()], wanted):
            if bucket:
                bucket.pull(exact=False)
            store.refresh()
            if missing := {digest: path for digest, path in part if digest not in store}:
                kept = "" if scratch else f"; their features are cached in {store.folder}"
                log.info(f"Encoding {len(missing):,} images{kept}")
                store.add(self._encoded(missing), after_shard=bucket.push if bucket else None)
            hosts.wait_for_all()
        return lambda rows: store.read([images[row].digest for row in rows])

    def _encoded(self, paths: dict[str, Path]) -> Iterator[tuple[str, Features]]:
        with console.progress("Encoding images", len(paths)) as advance:
            for digest, result in zip(paths, self.extract(list(paths.values())), strict=True):
                if isinstance(result, JaxcapError):
                    raise result
                advance(1)
                yield digest, result
