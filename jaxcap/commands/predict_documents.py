"""`jaxcap predict` for the runs that classify."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxcap.commands.predict import Work
from jaxcap.data.parallel.lines import read_sentences
from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote
from jaxcap.tasks.classification.inputs import Input, inputs_at
from jaxcap.tasks.classification.run import classify_each
from jaxcap.tasks.outputs import TableFile
from jaxcap.tasks.prediction import Prediction


def start(trained: Any, partners: list[Any], parsed: Namespace, given: dict[str, Any]) -> Work:
    if parsed.output and not parsed.output.lower().endswith(".csv"):
        raise JaxcapError(f"--output={parsed.output}: end it in .csv. For JSON, use --json > FILE.")
    output = TableFile(parsed.output) if parsed.output else None
    config, members = trained._prepared(given, partners)
    inputs: list[Input] = []
    for name in parsed.inputs:
        if name == "-":
            lines = read_sentences(sys.stdin.buffer, config.encoding)
            inputs += [Input(f"Line {number}", line) for number, line in enumerate(lines, 1)]
        elif " " in name and not is_remote(name) and not os.path.exists(name):  # noqa: PTH110 (too long for Path)
            raise JaxcapError(f"There is no file {name!r:.60}. To classify a text, pipe it to: predict RUN -")
        else:
            inputs += inputs_at(name, config, given)

    def as_text(prediction: Prediction, number: int) -> str | None:
        """A line for each line or row, even if it failed, so that the two can be put side by side."""
        is_file, label = inputs[number - 1].is_file, str(prediction.output)
        if prediction.error:
            return None if is_file else ""
        chance = f"{prediction.probabilities[label]:.4f}"
        return "\t".join([*[prediction.input] * is_file, " ".join(label.split()), chance])

    def page_name(prediction: Prediction, number: int) -> str:
        return Path(prediction.input).stem if inputs[number - 1].is_file else f"document-{number}"

    predictions = classify_each(members, inputs, with_attention=bool(parsed.attention))
    return Work(len(inputs), predictions, output, as_text, page_name)
