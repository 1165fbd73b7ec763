"""Writing an export, which `jaxcap.load` opens like a run folder, and which gives no text or path away."""

import ast
import importlib.resources
import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jinja2
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict

from jaxcap import run_files as names
from jaxcap import settings
from jaxcap.config import FAULTS, PLACES, TFDS
from jaxcap.data.parallel import placeholders
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError
from jaxcap.files import PARTIAL, digest_of, is_remote, scratch_in, writing, written_whole
from jaxcap.metrics.parts import label, score_table
from jaxcap.nn.precision import use_precision
from jaxcap.runs import migration, saved_config
from jaxcap.runs.reading import SavedRun

log = logging.getLogger(__name__)

_FOLDERS = re.compile(
    r"^(?:~|/[^/\n]+|\w+://[^/\n]+)(?:/[^/\n]+)*/(?=[^/])|(?<=[\s=(])(?:~|/[^/\s]+)(?:/[^/\s]+)*/"
)
"""This matches all but the last part of an absolute path, which is either a whole text or a word in one."""


def export(run: SavedRun, place: str, *, standalone: bool) -> Path:
    folder = Path(place).expanduser().absolute()
    if is_remote(place) or (
        folder.exists()
        and (not folder.is_dir() or any(not p.name.startswith(PARTIAL) for p in folder.iterdir()))
    ):
        raise JaxcapError(f"Cannot export to {place}. Give a new or empty folder on this machine.")
    if not run.results:
        log.warning(
            f"{run.folder} has not finished, so the export has its best weights so far, and no scores."
        )
    files, hidden_words = dict(run.assets.files), 0
    for name in files.keys() & {names.VOCABULARY, names.SOURCE_VOCABULARY}:
        vocabulary = Vocabulary(files[name])
        files[name], hidden_words = vocabulary.redacted().to_bytes(), hidden_words + len(vocabulary.private)
    if hidden_words:
        log.info(f"The export has <unk> in place of {hidden_words:,} words that only one training text has")
    if (
        run.task.reads_images and run.history
    ):  # A text can be guessed and then confirmed by its hash; an image cannot.
        files[names.TRAINED_ON] = safetensors.numpy.save(dict(run.history))
    digests = {name: digest_of(content) for name, content in files.items()} | {
        "data": run.record["digests"]["data"]
    }
    public = ["sizes", "is_divided_by_hash", "has_partial_history", "has_seen_held_out"]
    public += ["trivial_output"] * run.task.exports_trivial_output
    kept = {name: run.record[name] for name in public if name in run.record}
    record = kept | {
        "began_in_format": 1 if migration.began_in_format_1(run.record) else 2,
        "digests": digests,
    }
    saved = _without_paths(saved_config.to_saved(run.config))
    weights = {name: np.array(leaf, order="C") for name, leaf in flatten_dict(run.params, sep="/").items()}
    files |= {names.WEIGHTS: safetensors.numpy.save(weights), names.RECORD: _json(record)}
    files |= {names.RESULTS: _json(run.results)} if run.results else {}
    if source := saved_config.model_source(run.config.model):
        files[names.MODEL_CODE] = _code_without_paths(source)
    files |= _standalone_files(run) if standalone else {}
    files["README.md"] = _card(run, saved, {name for name in files if files[name]}, hidden_words).encode(
        errors="replace"
    )
    _write(folder, files | {names.CONFIG: _json(saved)})
    return folder


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes a new folder whole, or fills in one that exists, with the config last."""
    exists = folder.exists()
    with writing(folder), scratch_in(folder) if exists else written_whole(folder) as scratch:
        scratch.mkdir()
        written = [
            name for name, content in files.items() if content and (scratch / name).write_bytes(content)
        ]
        for name in written if exists else ():
            (scratch / name).replace(folder / name)


def _json(value: Any) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def _without_paths(saved: dict[str, Any]) -> dict[str, Any]:
    """Cuts each path to its last part, which says what was used and not where it lay."""
    if reward := saved["objective"].get("reward"):
        saved["objective"]["reward"] = re.sub(r"[^+*]*/", "", reward)
    saved["model"] = {
        name: _FOLDERS.sub("", v) if isinstance(v, str) else v for name, v in saved["model"].items()
    }
    is_hub_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.safetensors)", saved.get("encoder") or "")
    flags = [*PLACES, "workdir", *["encoder"] * (not is_hub_name)]
    places = {flag: saved[flag] for flag in flags if saved.get(flag) and not saved[flag].startswith(TFDS)}
    return saved | {
        flag: FAULTS * place.startswith(FAULTS) + Path(place.removeprefix(FAULTS)).name
        for flag, place in places.items()
    }


def _code_without_paths(source: bytes) -> bytes:
    """Returns a user's model file without its comments and its experiment, and with each path cut short."""
    module = ast.parse(source)
    module.body = [node for node in module.body if not saved_config.is_experiment(node)]
    for node in ast.walk(module):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = _FOLDERS.sub("", node.value)
    return ast.unparse(module).encode() + b"\n"


def _standalone_files(run: SavedRun) -> dict[str, bytes]:
    """Returns the run's whole decoding, weights included, as a `jax.export` artefact, and a script for it."""
    decode, shape = run.task.standalone(run.config, run.member)

    def best(source: jax.Array) -> tuple[jax.Array, jax.Array]:
        with use_precision("float32"):
            beams = decode(source[None])
        return beams.tokens[0, 0], beams.scores[0, 0]

    # The artefact would otherwise name each source file by its whole path.
    option = "jax_hlo_source_file_canonicalization_regex"
    before = jax.config.values[option]
    try:
        jax.config.update(option, r".*[/\\]")
        artefact = jax.export.export(jax.jit(best), platforms=("cpu", "cuda", "tpu"))(shape)
    finally:
        jax.config.update(option, before)
    script = importlib.resources.files("jaxcap.runs") / "templates" / "decode.py"
    code = script.read_text().replace(
        'COPIED, PLACEHOLDERS = "", ""', f"COPIED, PLACEHOLDERS = {_placeholders(run)!a}"
    )
    return {"decoder.jaxexport": bytes(artefact.serialize()), "decode.py": code.encode()}


def _placeholders(run: SavedRun) -> tuple[str, str]:
    """Returns the pattern of what a translator copies whole, and the characters that stand for it."""
    count = getattr(run.assets, "placeholder_count", 0)
    return placeholders.COPIED.pattern * bool(count), "".join(
        chr(placeholders.FIRST + n) for n in range(count)
    )


def _card(run: SavedRun, saved: dict[str, Any], files: set[str], hidden_words: int) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcap.runs"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(label=label, code=_code_span)
    return environment.get_template("card.md").render(
        config=run.config,
        task=run.task,
        files=files,
        hidden_words=hidden_words,
        scores=score_table(run.results),
        settings={name: value for name, value in settings.dotted(saved).items() if value is not None},
    )


def _code_span(value: object) -> str:
    """Returns a user's text as a code span, in which Markdown and HTML mean nothing."""
    return "`{}`".format(" ".join(str(value).split()).replace("`", "'").replace("|", "\\|"))
