"""What `--init_from` takes from the starting run, and what may not contradict it."""

import dataclasses
from pathlib import Path

from jaxcap import settings
from jaxcap.config import Config, Critique, Rewarded
from jaxcap.errors import JaxcapError
from jaxcap.tasks import saved_config
from jaxcap.tasks.places import local_run

_FIXED = ("model", "vocabulary", "language", "languages", "split_seed")
"""The encoder is fixed too, but by its weights and not by its name."""
_FREE = ("model.dropout",)
_MODELS = {
    "captioning": "caption decoder",
    "retrieval": "alignment model",
    "classification": "classifier",
    "aesthetics": "caption decoder",
    "translation": "supervised translator",
    "unsupervised_translation": "unsupervised translator",
}


def starting_run(config: Config) -> tuple[Path, Config]:
    """The local folder and the config of the run that `--init_from` names."""
    try:
        folder = local_run(str(config.init_from))
        task = saved_config.read_saved(folder).get("task")
        also = "captioning" if config.task == "aesthetics" else "translation" * _is_objective_only(config)
        if task not in (config.task, also):
            lacking = _MODELS[config.task]
            raise JaxcapError(f"{folder} is a {task} run, and has no {lacking}.")
        return folder, saved_config.from_saved(folder, trust_code=config.trust_code, known_model=config.model)
    except JaxcapError as error:
        raise JaxcapError(f"--init_from: {error}") from error


def inherit(config: Config, start: Config) -> Config:
    """The config with the starting run's settings in place of the experiment's."""
    names = ["vocabulary", "language", "languages", "split_seed", "encoder"]
    if _is_objective_only(config) and start.task == "translation":  # its own settings are for captions
        names.append("decode")
        kept = {f"train.{name}": getattr(start.train, name) for name in ("metric", "max_length")}
        reward = settings.values(config)["objective.reward"]
        config = settings.override(
            config, kept | {"objective.reward": "bleu" if reward == "cider" else reward}
        )
    if _is_objective_only(config) or type(config.model) is type(start.model):
        names.append("model")
    has_critiques = config.task != "aesthetics" or start.task == "aesthetics"
    if has_critiques and (config.data is None or _same_place(config.data, start.data)):
        places = [
            flag
            for flag in ("images", "features")
            if config.data is None or "/" in (getattr(start, flag) or "")
        ]
        names += ["columns", "encoding", "aspects", *places, *["data"] * (config.data is None)]
    if start.task == "aesthetics":
        kept = {name: getattr(start.objective, name) for name in ("lowest_score", "highest_score")}
        config = settings.override(config, settings.dotted({"objective": kept}))
    return dataclasses.replace(config, **{name: getattr(start, name) for name in names})


def check_inheritance(config: Config, start: Config) -> None:
    ours, theirs = (settings.dotted(saved_config.to_saved(each)) for each in (config, start))
    if any(ours.get(name) != theirs.get(name) for name in ("model.class", "model.code_digest")):
        raise JaxcapError(
            f"--init_from={config.init_from} holds a {theirs['model.class']} model, and "
            f"--exp={config.name} has another ({ours['model.class']}). Use its experiment, scst or mixer."
        )
    for name, value in theirs.items():
        if name.partition(".")[0] in _FIXED and name not in _FREE and ours[name] != value:
            raise JaxcapError(
                f"--{name}={ours[name]} contradicts --init_from={config.init_from}, which has {value}. "
                "Leave the flag out: it is inherited."
            )


def _is_objective_only(config: Config) -> bool:
    return isinstance(config.objective, Rewarded | Critique) and not saved_config.model_source(config.model)


def _same_place(ours: str | None, theirs: str | None) -> bool:
    """An export keeps only the last part of a path."""
    place = Path(ours or "").expanduser().resolve()
    return bool(ours) and theirs in (ours, str(place), place.name)
