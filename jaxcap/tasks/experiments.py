"""Finding an experiment's file, and making a config from it."""

import ast
import dataclasses
import difflib
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from jaxcap import settings
from jaxcap.config import FAULTS, TFDS, Config
from jaxcap.errors import JaxcapError
from jaxcap.user_code import fault_in, import_file

_PACKAGE = Path(__file__).resolve().parents[1]


def built_in_experiments() -> dict[str, Path]:
    """A wheel carries them inside the package, and a checkout beside it."""
    folder = (
        _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"
    )
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def summary_of(file: Path) -> str:
    return (ast.get_docstring(ast.parse(file.read_bytes())) or "").partition("\n")[0]


def experiment(name: str | os.PathLike[str], /, **overrides: Any) -> Config:
    """The config of a built-in experiment, or of the user's own file.

    Overrides are named as flags: `data="flickr8k"`, `train={"epochs": 3}` or `**{"train.epochs": 3}`.
    `model` and `objective` also take whole objects.
    """
    config, generated = load_experiment(os.fspath(name))
    whole: dict[str, Any] = {
        key: value for key, value in overrides.items() if dataclasses.is_dataclass(value)
    }
    given = settings.dotted({key: value for key, value in overrides.items() if key not in whole})
    if unknown := sorted(whole.keys() - {field.name for field in dataclasses.fields(Config)}):
        raise settings.unknown_flag(unknown[0], settings.list_settings(config))
    places: dict[str, Any] = {
        key: given.pop(key) for key in ("data", "init_from", "trust_code") if key in given
    }
    config = settings.override(dataclasses.replace(config, **whole), places)

    start = None
    if config.init_from:
        from jaxcap.tasks import inheritance

        _, start = inheritance.starting_run(config)
    if config.data is None and (start is None or start.data is None):
        known = settings.list_settings(config)
        scaled = {
            key: value for key, value in generated.items() if key in known and key.split(".")[0] not in whole
        }
        config = dataclasses.replace(settings.override(config, scaled), is_scaled=True)
    if start:
        config = dataclasses.replace(inheritance.inherit(config, start), **whole)
    config = config.overridden(given)
    _refuse_ignored(config, given)
    if "train.epochs" in given and "train.steps" not in given:
        config = settings.override(config, {"train.steps": None})
    if "seed" in given and not config.workdir:
        config = dataclasses.replace(config, workdir=default_workdir(config, with_seed=True))
    config.check()
    return config


def default_workdir(config: Config, *, with_seed: bool) -> str:
    if config.data and not config.data.startswith(TFDS):
        own = PurePosixPath(os.path.abspath(config.data.removeprefix(FAULTS))).name  # noqa: PTH100
        data = FAULTS * config.is_generated + own
    else:
        data = (config.data or config.generated_data).removeprefix(TFDS).replace("/", "-")
    return f"runs/{config.name}-{data.partition('.')[0].replace(':', '-') or 'data'}" + (
        f"-seed{config.seed}" if with_seed else ""
    )


def load_experiment(name: str) -> tuple[Config, Mapping[str, Any]]:
    """The file's config, and the overrides that scale it to generated data."""
    file = _find(name)
    module = import_file(file)
    try:
        config = module.experiment() if hasattr(module, "experiment") else None
    except Exception as error:
        raise fault_in(file, error) from error
    if not isinstance(config, Config):
        raise JaxcapError(f"--exp: {file} must define `experiment()`, which returns a jaxcap.Config.")
    usual = {"encoder": "pixels", "languages": "de-en", "precision": "float32"}
    generated = {flag: value for flag, value in usual.items() if config.uses(flag)}
    generated |= settings.dotted(getattr(module, "GENERATED", {}))
    return dataclasses.replace(config, name=file.stem), generated


def _find(name: str) -> Path:
    known = built_in_experiments()
    if name in known:
        return known[name]
    if name.endswith(".py") or Path(name).is_file():
        return Path(name).expanduser()
    nearest = difflib.get_close_matches(name, known, 1)
    hint = (
        f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(known)}, or give a .py file."
    )
    raise JaxcapError(f"--exp: there is no experiment named {name}. {hint}")


def _refuse_ignored(config: Config, given: Mapping[str, Any]) -> None:
    for name in given:
        if name.startswith("pretrain.") and not config.pretrains:
            raise JaxcapError(
                f"--{name} applies only to a reward objective without --init_from. Leave it out."
            )
        if name.endswith((".epochs", ".scorer_epochs")) and given.get("train.steps") and config.train.steps:
            raise JaxcapError(f"--{name} and --train.steps both set the length. Give one of them.")
    if "objective.sampling_epochs" in given and not settings.values(config)["objective.scheduled_sampling"]:
        raise JaxcapError("--objective.sampling_epochs needs --objective.scheduled_sampling above 0.")
    if "finetune.learning_rate" in given and config.finetune.from_epoch is None:
        raise JaxcapError("--finetune.learning_rate needs --finetune.from_epoch.")
    rates = {"train.learning_rate", *["pretrain.learning_rate"] * config.pretrains}
    if given.get("train.optimizer") == "sgd" and (missing := sorted(rates - given.keys())):
        raise JaxcapError(
            f"--train.optimizer=sgd needs a far higher rate than Adam. Add one, as in --{missing[0]}=1."
        )
    if "encoder" in given and config.features:
        raise JaxcapError("--features takes the place of the encoder. Leave out --encoder.")
    config.decode.check_given(given)
