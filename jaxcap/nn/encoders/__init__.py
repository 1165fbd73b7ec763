"""Frozen image encoders, from the Hugging Face hub or a safetensors file."""

import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import safetensors.numpy
from jaxtyping import Array, Float16, UInt8

from jaxcap.errors import JaxcapError
from jaxcap.nn.encoders import resnet
from jaxcap.nn.encoders.pixels import Pixels

log = logging.getLogger(__name__)

PIXELS = "pixels"
ALIASES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
PREPROCESSING = "upright RGB, whole picture, bicubic, 1"
"""Part of each cache key: change it with anything that changes an image's features."""


@dataclasses.dataclass(frozen=True)
class Encoder:
    module: resnet.ResNet | Pixels
    params: Any
    weights_file: Path | None
    fingerprint: str
    """Stands for the weights and the preprocessing."""

    def apply(
        self, params: Any, pixels: UInt8[Array, "images size size 3"]
    ) -> Float16[Array, "images rows columns channels"]:
        """Half precision here, as in the feature store, so that training and prediction see the same."""
        return jnp.asarray(self.module.apply({"params": params}, pixels), jnp.float16)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """Rows, columns and channels."""
        return jax.eval_shape(self.apply, self.params, _blank(self.module)).shape[1:]


def load_encoder(name: str) -> Encoder:
    """`name` is "pixels", a short name, a hub repository, or a safetensors file or its folder."""
    if name == PIXELS:
        return Encoder(Pixels(), {}, None, hashlib.sha256(f"{PIXELS} {PREPROCESSING}".encode()).hexdigest())
    file = _find_weights(ALIASES.get(name, name))
    try:
        content = file.read_bytes()
        module, params = resnet.from_published(safetensors.numpy.load(content))
    except (OSError, safetensors.SafetensorError) as error:
        raise JaxcapError(f"--encoder: {file} cannot be read as a safetensors file: {error}") from error
    except KeyError as error:
        raise JaxcapError(f"--encoder: {name} is not a ResNet in timm's layout: it lacks {error}.") from error
    expected = jax.eval_shape(module.init, jax.random.key(0), _blank(module))["params"]
    if jax.tree.map(jnp.shape, params) != jax.tree.map(lambda leaf: leaf.shape, expected):
        raise JaxcapError(
            f"--encoder: {name} has other layers than a plain ResNet; try resnet50 or resnet18."
        )
    fingerprint = hashlib.sha256(content)
    fingerprint.update(PREPROCESSING.encode())
    return Encoder(module, params, file, fingerprint.hexdigest())


def _blank(module: resnet.ResNet | Pixels) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((1, module.image_size, module.image_size, 3), jnp.uint8)


def _find_weights(name: str) -> Path:
    path = Path(name).expanduser()
    if path.exists():
        return path / "model.safetensors" if path.is_dir() else path
    if name.count("/") != 1 or name.startswith((".", "/", "~")) or path.suffix == ".safetensors":
        raise JaxcapError(
            f"--encoder: there is no file {name}. Give a safetensors file, a hub name such as "
            f"{ALIASES['resnet50']}, or one of {', '.join([*ALIASES, PIXELS])}."
        )
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
    if isinstance(cached, str):  # asking the hub again could change the weights under a resumed run
        return Path(cached)
    log.info(f"Fetching {name} from the Hugging Face hub")
    verbosity = huggingface_hub.logging.get_verbosity()
    huggingface_hub.logging.set_verbosity_error()  # it would report each of its retries
    try:
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise JaxcapError(
            f"--encoder: cannot fetch {name} from the Hugging Face hub ({cause}).\n"
            "Check the name and the connection, or pass --encoder=path/to/model.safetensors."
        ) from error
    finally:
        huggingface_hub.logging.set_verbosity(verbosity)
