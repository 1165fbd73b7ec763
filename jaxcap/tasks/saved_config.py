"""A config as the content of `config.json`, and back. A user's model travels as a copy of its file."""

import ast
import dataclasses
import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from jaxcap import models, settings
from jaxcap.config import METRICS, OBJECTIVES, Config
from jaxcap.errors import JaxcapError
from jaxcap.files import read_json
from jaxcap.nn.decoder import Decoder
from jaxcap.user_code import import_file

FILE = "config.json"
MODEL_FILE = "model.py"
FORMAT_VERSION = 1


def to_saved(config: Config) -> dict[str, Any]:
    saved: dict[str, Any] = {"format_version": FORMAT_VERSION, "task": config.task, "name": config.name}
    for field in settings.own_fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            used = {
                name: own
                for name, own in settings.values(value).items()
                if config.uses(f"{field.name}.{name}")
            }
            saved |= {field.name: used} if used else {}
        elif config.uses(field.name):
            saved[field.name] = value
    del saved["trust_code"]  # a run folder cannot vouch for itself
    saved["objective"] = {"class": type(config.objective).__name__, **saved["objective"]}
    saved["model"] = describe_model(config.model)
    return saved


def describe_model(model: Decoder) -> dict[str, Any]:
    described = {"class": type(model).__name__}
    if source := model_source(model):
        described["code_digest"] = _code_digest(source)
    flags = settings.values(model)
    for field in settings.own_fields(model):
        value = getattr(model, field.name)
        if field.name in flags or _survives_json(value):
            described[field.name] = json.loads(json.dumps(value))
        elif value != field.default:
            raise JaxcapError(
                f"{type(model).__name__}.{field.name} cannot be saved with the run. "
                "Make its value the field's default, or use numbers, text and tuples."
            )
    return described


def model_source(model: Decoder) -> bytes | None:
    """The file that defines a user's model, or None for a built-in one."""
    kind = type(model)
    if getattr(models, kind.__name__, None) is kind:
        return None
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    if not file or getattr(module, kind.__name__, None) is not kind:
        raise JaxcapError(
            f"A run keeps a copy of its model's code, so define {kind.__name__} at the top level of a "
            ".py file (in a notebook, with %%writefile)."
        )
    return getattr(module, "__source__", None) or Path(file).read_bytes()


def read_saved(folder: Path) -> dict[str, Any]:
    if not folder.is_dir():
        raise JaxcapError(f"{folder} is not a run folder: there is no such folder.")
    saved = read_json(folder / FILE) if (folder / FILE).exists() else None
    if not isinstance(saved, dict) or not isinstance(saved.get("format_version"), int):
        raise JaxcapError(f"{folder} is not a run folder: it has no {FILE} written by jaxcap.")
    if saved["format_version"] > FORMAT_VERSION:
        raise JaxcapError(
            f"{folder} has format {saved['format_version']}, and this jaxcap reads up to {FORMAT_VERSION}. "
            "Upgrade jaxcap."
        )
    return saved


def from_saved(folder: Path, *, trust_code: bool, known_model: Decoder | None = None) -> Config:
    """`known_model` is one that the caller has in hand. If it has the run's code, no file is executed."""
    saved = read_saved(folder)
    if saved.get("task") not in list(METRICS):
        raise JaxcapError(
            f"{folder} is a {saved.get('task')} run, which this jaxcap cannot open. Upgrade it."
        )
    try:
        model = _load_model(folder, saved.pop("model"), trust_code, known_model)
        objective = OBJECTIVES[saved["objective"].pop("class")]()
        config = Config(name=saved.pop("name"), model=model, objective=objective)
        del saved["format_version"], saved["task"]
        return settings.override(config, settings.dotted(saved))
    except (KeyError, TypeError, AttributeError) as error:
        raise JaxcapError(f"{folder / FILE} is damaged, or from a newer jaxcap: {error!r}.") from error


def _load_model(folder: Path, described: dict[str, Any], trust_code: bool, known: Decoder | None) -> Decoder:
    name, digest = described.pop("class"), described.pop("code_digest", None)
    if digest is None:
        kind = {built_in: getattr(models, built_in) for built_in in models.__all__}[name]
    elif known and (type(known).__name__, describe_model(known).get("code_digest")) == (name, digest):
        kind = type(known)
    elif trust_code:
        kind = getattr(import_file(folder / MODEL_FILE), name)
    else:
        raise JaxcapError(
            f"Loading this run executes its own model file, {folder / MODEL_FILE}.\n"
            "Read it, then pass --trust_code (in Python, trust_code=True)."
        )
    return kind(**{field: _as_tuples(value) for field, value in described.items()})


def _code_digest(source: bytes) -> str:
    """Leaves out comments, layout and the experiment's settings, which are compared one by one."""
    statements = [
        ast.unparse(node)
        for node in ast.parse(source).body
        if getattr(node, "name", None) != "experiment"
        and not ast.unparse(node).startswith(("GENERATED", "'", '"'))
    ]
    return hashlib.sha256("\n".join(statements).encode()).hexdigest()[:32]


def _survives_json(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_survives_json, value))
    return value is None or isinstance(value, bool | int | float | str)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
