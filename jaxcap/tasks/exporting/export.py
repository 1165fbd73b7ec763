"""Writing an export, which `jaxcap.load` opens like a run folder."""

import logging
import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from jaxcap import settings
from jaxcap.config import FAULTS, TFDS
from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote, read_bytes, read_json, write_json, written_whole
from jaxcap.metrics.parts import score_table
from jaxcap.report.curves import label
from jaxcap.tasks import run_folder, saved_config
from jaxcap.tasks.exporting.standalone import standalone_files
from jaxcap.tasks.run import Run
from jaxcap.training import progress

log = logging.getLogger(__name__)

_PIPELINES = {
    **dict.fromkeys(("captioning", "aesthetics"), "image-to-text"),
    **dict.fromkeys(("translation", "unsupervised_translation"), "translation"),
    "classification": "text-classification",
}


def export(run: Run, place: str, *, standalone: bool) -> Path:
    folder = Path(place).expanduser().absolute()
    if is_remote(place) or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise JaxcapError(f"Cannot export to {place}. Give a new or empty folder on this machine.")
    if not run.results:
        log.warning(
            f"{run.folder} has not finished, so the export has its best weights so far, and no scores."
        )
    files = {
        name: read_bytes(run.folder / name) for name in run_folder.EXPORTED if (run.folder / name).exists()
    }
    weights = flatten_dict(progress.best_weights(run.folder), sep="/")
    files[progress.WEIGHTS] = safetensors.numpy.save(
        {name: np.array(leaf, order="C") for name, leaf in weights.items()}
    )
    files |= standalone_files(run) if standalone else {}
    saved = _without_paths(saved_config.read_saved(run.folder))
    files["README.md"] = _card(run, saved, set(files)).encode(errors="replace")
    with written_whole(folder) as scratch:
        scratch.mkdir()
        for name, content in files.items():
            (scratch / name).write_bytes(content)
        write_json(scratch / saved_config.FILE, saved)
        write_json(scratch / run_folder.RECORD, _without_names(read_json(run.folder / run_folder.RECORD)))
    return folder


def _without_paths(saved: dict[str, Any]) -> dict[str, Any]:
    """Each path becomes its last part, which says what was used and not where it lay."""
    if reward := saved["objective"].get("reward"):
        saved["objective"]["reward"] = re.sub(r"[^+*]*/", "", reward)
    is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", saved.get("encoder") or "")
    names = [*run_folder.PLACES, "workdir", *["encoder"] * (not is_hub_name)]
    places = {name: saved[name] for name in names if saved.get(name) and not saved[name].startswith(TFDS)}
    return saved | {
        name: FAULTS * place.startswith(FAULTS) + Path(place.removeprefix(FAULTS)).name
        for name, place in places.items()
    }


def _without_names(record: dict[str, Any]) -> dict[str, Any]:
    """Digests alone tell whether a photograph was trained on."""
    if "splits" not in record:
        return record
    trained_on = sorted({*record["splits"]["train"].values(), *record["trained_before"]})
    return record | {"splits": {split: {} for split in record["splits"]}, "trained_before": trained_on}


def _card(run: Run, saved: dict[str, Any], files: set[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcap.tasks.exporting", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(label=label, code=_code)
    return environment.get_template("card.md").render(
        config=run.config,
        pipeline=_PIPELINES.get(run.config.task),
        files=files,
        **score_table(run.results)._asdict(),
        settings={name: value for name, value in settings.dotted(saved).items() if value is not None},
    )


def _code(value: object) -> str:
    """A user's text as a code span, in which Markdown and HTML mean nothing."""
    return "`{}`".format(" ".join(str(value).split()).replace("`", "'").replace("|", "\\|"))
