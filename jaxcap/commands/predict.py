"""`jaxcap predict`."""

import io
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jaxcap
from jaxcap import console
from jaxcap.commands.flags import Parser, load_runs
from jaxcap.config import DECODING_FLAGS
from jaxcap.errors import JaxcapError, name_some

if TYPE_CHECKING:
    from jaxcap.tasks.captioning.inputs import Input
    from jaxcap.tasks.captioning.prediction import Prediction

log = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "predict",
        "RUN INPUT... [--json] [--output=FILE] [--attention=DIR] [SETTING...]",
        "Prints a caption for each photograph, in order. One that cannot be read is named, and the exit "
        "status is then 1.",
    )
    parser.add_run()
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        nargs="+",
        help="a photograph, a folder, a .txt list of paths, a COCO image_info .json, or - for standard input",
    )
    parser.add_json("print one JSON object for each input")
    parser.add_argument("--output", metavar="FILE", help="also write a .csv, or COCO results as .json")
    parser.add_argument("--attention", metavar="DIR", help="draw where each word looked, into this folder")
    parser.add_argument("--images", metavar="DIR", help="the folder in which to look for the names given")
    parser.add_argument("--sentences", metavar="FILE", help="for a retrieval run: the sentences, one a line")
    parser.add_argument("--by_sentence", action="store_true", help="give each sentence's best photograph")
    parser.add_settings(only=DECODING_FLAGS)
    parsed, given = parser.parse(arguments)

    from jaxcap.tasks.captioning.outputs import AttentionFolder, OutputFile

    inputs = _gather(parsed.inputs, parsed.images)
    trained, *partners = load_runs(parsed)
    output = None
    if parsed.output:
        n_best = trained.config.replace(given).decode.n_best
        output = OutputFile(parsed.output, inputs, n_best, trained.folder)
    pictures = AttentionFolder(parsed.attention) if parsed.attention else None

    failed = []
    predictions = _predictions(trained, partners, inputs, parsed, given)
    # On a terminal the captions themselves show the progress, and a bar would be drawn over them.
    with console.progress("Captioning", len(inputs), hidden=sys.stdout.isatty()) as advance:
        for prediction in predictions:
            if prediction.error:
                failed.append(prediction.input)
            elif pictures:
                pictures.add(prediction)
            if output:
                output.add(prediction)
            if parsed.json:
                print(json.dumps(_as_object(prediction), ensure_ascii=False))
            elif not prediction.error:
                for text in (prediction.output, *(text for text, _ in prediction.alternatives)):
                    print(prediction.input, text, sep="\t")
            advance(1)
    if output and len(failed) < len(inputs):  # a mistyped input must not wipe out an earlier output
        output.write()
    if failed:
        log.warning(f"{len(failed):,} of {len(inputs):,} inputs have no caption: {name_some(failed)}.")
    return int(bool(failed))


def _predictions(
    trained: "jaxcap.Run",
    partners: "list[jaxcap.Run]",
    inputs: "list[Input]",
    parsed: Namespace,
    given: dict[str, Any],
) -> "Iterator[Prediction]":
    from jaxcap.data.tables import read_lines
    from jaxcap.remote import local_file
    from jaxcap.tasks.captioning.run import predict_each
    from jaxcap.tasks.retrieval.run import rank_each

    if trained.config.task == "captioning":
        if parsed.sentences or parsed.by_sentence:
            raise JaxcapError("--sentences and --by_sentence are for a run of neuraltalk_alignment.")
        return predict_each(trained, inputs, given, partners, with_attention=bool(parsed.attention))
    if partners or (parsed.by_sentence and str(parsed.output).lower().endswith(".json")):
        raise JaxcapError("A retrieval run takes no --ensemble and, --by_sentence, writes no COCO results.")
    lines = read_lines(local_file(parsed.sentences), only_utf8=True) if parsed.sentences else []
    return rank_each(
        trained, inputs, [line.strip() for line in lines if line.strip()], parsed.by_sentence, given
    )


def _gather(sources: Sequence[str], images: str | None) -> "list[Input]":
    from jaxcap.remote import local_path
    from jaxcap.tasks.captioning.inputs import gather_inputs

    folder = local_path(images) if images else None
    if folder and not folder.is_dir():
        raise JaxcapError(f"--images={images}: there is no such folder.")
    return [
        each
        for source in sources
        for each in (_standard_input(folder) if source == "-" else gather_inputs(source, folder))
    ]


def _standard_input(folder: Path | None) -> "list[Input]":
    """One photograph's bytes, or a list of paths."""
    import PIL.Image

    from jaxcap.data.images import open_lazily
    from jaxcap.tasks.captioning.inputs import Input, listed_inputs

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


def _as_object(prediction: "Prediction") -> dict[str, Any]:
    if prediction.error:
        return {"input": prediction.input, "error": prediction.error}
    others = [{"output": text, "score": score} for text, score in prediction.alternatives]
    best = {"input": prediction.input, "output": prediction.output, "score": prediction.score}
    return best | ({"alternatives": others} if others else {})
