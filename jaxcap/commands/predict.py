"""`jaxcap predict`."""

import importlib
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxcap import console
from jaxcap.commands.flags import Parser, load_runs
from jaxcap.config import DECODING_FLAGS
from jaxcap.errors import JaxcapError, name_some

if TYPE_CHECKING:
    from jaxcap.tasks.outputs import OutputFile
    from jaxcap.tasks.prediction import Prediction

log = logging.getLogger(__name__)

_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
"""JSON allows these unescaped, and some readers end a line at them."""
_READERS = {"translation": "text", "unsupervised_translation": "text", "classification": "documents"}


class Work(NamedTuple):
    """What `start` gives, in the module for a run's kind of input. Inputs are numbered from 1."""

    count: int  # type: ignore[assignment]
    predictions: "Iterator[Prediction]"
    output: "OutputFile | None"
    as_text: "Callable[[Prediction, int], str | None]"
    picture_name: "Callable[[Prediction, int], str]"


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "predict",
        "RUN INPUT... [--json] [--output=FILE] [--attention=DIR] [SETTING...]",
        "Prints a caption for each photograph, a translation for each line, or a label for each document, in "
        "order. An input that cannot be read is named, and the exit status is then 1.",
    )
    parser.add_run()
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="+",
        help="a photograph, a folder, a .txt list of paths, a COCO image_info .json; a text file to "
        "translate; a document, or a table of them; or - for standard input",
    )
    parser.add_json("print one JSON object for each input")
    parser.add_argument(
        "--output", metavar="FILE", help="also write a .csv, COCO results as .json, or translations as text"
    )
    parser.add_argument("--attention", metavar="DIR", help="show what the model looked at, in this folder")
    parser.add_argument("--images", metavar="DIR", help="the folder in which to look for the names given")
    parser.add_argument("--sentences", metavar="FILE", help="for a retrieval run: the sentences, one a line")
    parser.add_argument("--by_sentence", action="store_true", help="give each sentence's best photograph")
    parser.add_settings(only=(*DECODING_FLAGS, "languages", "encoding", "columns.text"))
    parsed, given = parser.parse(arguments)

    from jaxcap.tasks.outputs import AttentionFolder

    pictures = AttentionFolder(parsed.attention) if parsed.attention else None
    trained, *partners = load_runs(parsed)
    kind = _READERS.get(trained.config.task, "images")
    for flag in ("images", "sentences", "by_sentence"):
        if kind != "images" and getattr(parsed, flag):
            raise JaxcapError(f"--{flag} is for photographs, and {parsed.run} reads text. Leave it out.")
    if parsed.inputs.count("-") > 1:
        raise JaxcapError("Standard input can be read only once. Give - once.")
    work: Work = importlib.import_module(f"jaxcap.commands.predict_{kind}").start(
        trained, partners, parsed, given
    )
    count, predictions, output, as_text, picture_name = work

    failed = []
    # On a terminal the outputs themselves show the progress, and a bar would be drawn over them.
    with console.progress("Predicting", count, hidden=sys.stdout.isatty()) as advance:
        for number, prediction in enumerate(predictions, 1):
            if prediction.error:
                failed.append(prediction.input if kind == "images" else f"number {number}")
            elif pictures and prediction.output:
                pictures.add(prediction, picture_name(prediction, number))
            if output:
                output.add(prediction)
            if parsed.json:
                print(json.dumps(_as_object(prediction), ensure_ascii=False).translate(_LINE_BREAKS))
            elif (text := as_text(prediction, number)) is not None:
                print(text)
            advance(1)
    if output and len(failed) < max(count, 1):  # a mistyped input must not wipe out an earlier output
        output.write()
    if failed:
        log.warning(
            f"{len(failed):,} of {count:,} inputs have no {'label' if kind == 'documents' else 'caption'}: "
            f"{name_some(failed)}."
        )
    return int(bool(failed))


def _as_object(prediction: "Prediction") -> dict[str, Any]:
    if prediction.error:
        return {"input": prediction.input, "error": prediction.error}
    others = [{"output": text, "score": score} for text, score in prediction.alternatives]
    best = {"input": prediction.input, "output": prediction.output, "score": prediction.score}
    further = {"alternatives": others, "probabilities": prediction.probabilities}
    return best | prediction.aspect_fields | {name: value for name, value in further.items() if value}
