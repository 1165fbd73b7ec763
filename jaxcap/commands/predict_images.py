"""`jaxcap predict` for the runs that take photographs."""

import io
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import PIL.Image

from jaxcap.commands.predict import Work
from jaxcap.data.images import open_lazily
from jaxcap.data.tables import read_lines
from jaxcap.errors import JaxcapError
from jaxcap.remote import local_file, local_path
from jaxcap.tasks.captioning.coco_output import CocoFile
from jaxcap.tasks.captioning.inputs import Input, gather_inputs, listed_inputs
from jaxcap.tasks.captioning.run import predict_each
from jaxcap.tasks.outputs import TableFile
from jaxcap.tasks.prediction import Prediction
from jaxcap.tasks.retrieval.run import rank_each


def start(trained: Any, partners: list[Any], parsed: Namespace, given: dict[str, Any]) -> Work:
    inputs, suffix = _gather(parsed.inputs, parsed.images), Path(parsed.output or "").suffix.lower()
    if trained.config.task != "retrieval":
        if parsed.sentences or parsed.by_sentence:
            raise JaxcapError("--sentences and --by_sentence are for a run of neuraltalk_alignment.")
        predictions = predict_each(trained, inputs, given, partners, with_attention=bool(parsed.attention))
    else:
        if partners or (parsed.by_sentence and suffix == ".json"):
            raise JaxcapError(
                "A retrieval run takes no --ensemble and, --by_sentence, writes no COCO results."
            )
        lines = read_lines(local_file(parsed.sentences), only_utf8=True) if parsed.sentences else []
        sentences = [line.strip() for line in lines if line.strip()]
        predictions = rank_each(trained, inputs, sentences, parsed.by_sentence, given)

    if suffix == ".json":
        if trained.config.replace(given).decode.n_best > 1:
            raise JaxcapError("COCO's format holds one caption an image. Use a .csv, or --decode.n_best=1.")
        return Work(len(inputs), predictions, CocoFile(parsed.output, inputs), _as_text, _picture_name)
    if parsed.output and suffix != ".csv":
        raise JaxcapError(
            f"--output={parsed.output}: end it in .csv for a table, or in .json for COCO's format."
        )
    table = TableFile(parsed.output) if parsed.output else None
    return Work(len(inputs), predictions, table, _as_text, _picture_name)


def _as_text(prediction: Prediction, number: int) -> str | None:
    if prediction.error:
        return None
    lines = [f"{prediction.input}\t{text}" for text, _ in prediction.ranked]
    return "\n".join([*lines, *(f"  {line}" for line in prediction.aspect_lines)])


def _picture_name(prediction: Prediction, number: int) -> str:
    return "stdin" if prediction.input == "-" else Path(prediction.input).stem


def _gather(sources: Sequence[str], images: str | None) -> list[Input]:
    folder = local_path(images) if images else None
    if folder and not folder.is_dir():
        raise JaxcapError(f"--images={images}: there is no such folder.")
    return [
        each
        for source in sources
        for each in (_standard_input(folder) if source == "-" else gather_inputs(source, folder))
    ]


def _standard_input(folder: Path | None) -> list[Input]:
    """One photograph's bytes, or a list of paths."""
    content = sys.stdin.buffer.read()
    try:
        return [Input("-", open_lazily(io.BytesIO(content)))]
    except PIL.Image.DecompressionBombError:
        raise JaxcapError("The photograph on standard input has too many pixels. Scale it down.") from None
    except OSError:
        inputs = listed_inputs(content, "Standard input", folder or Path())
    if not inputs:
        raise JaxcapError("Standard input is empty. Send it a photograph, or one path a line.")
    return inputs
