"""Decodes with the export beside this file, without jaxcap: python decode.py IMAGE_OR_TEXT...

The artefact takes one picture's pixels, or one sentence's padded ids. It gives ids and their score.
"""

import json
import re
import runpy
import sys
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sentencepiece import SentencePieceProcessor


def main(folder: Path, inputs: list[str]) -> None:
    decoder = jax.export.deserialize(bytearray((folder / "decoder.jaxexport").read_bytes()))
    words = SentencePieceProcessor(model_file=str(folder / "vocabulary.model"))
    shape, call = decoder.in_avals[0].shape, jax.jit(decoder.call)
    handling, have_ended = json.loads((folder / "decode.json").read_bytes()), []

    def decode(source: np.ndarray) -> str:
        ids = call(source)[0].tolist()
        have_ended.append(words.eos_id() in ids)
        return re.sub(r"<unk> \d+", "<unk>", words.decode(ids))  # A hidden word carries its id.

    for source in inputs:
        if len(shape) == 3:
            print(decode(pixels(source, shape[0], handling["resampling"])))
        else:
            print(translation(folder, source, handling, shape[0], decode))
        if not all(have_ended):
            sys.exit("That output is cut, since it did not end within the length limit.")


def pixels(file: str, side: int, resampling: str) -> np.ndarray:
    from PIL import Image, ImageOps

    upright = ImageOps.exif_transpose(Image.open(file)).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    return np.array(flat.resize((side, side), Image.Resampling[resampling.upper()]))


def translation(
    folder: Path, line: str, handling: dict[str, Any], length: int, decode: Callable[[np.ndarray], str]
) -> str:
    """Translates a line in the units that training had, each with its own placeholders."""
    units, placeholders = (runpy.run_path(str(folder / name)) for name in ("units.py", "placeholders.py"))
    words = SentencePieceProcessor(model_file=str(folder / "source_vocabulary.model"))
    masker = placeholders["Masker"](handling["copy_rules"], handling["placeholders"])

    def encode(unit: str) -> list[int]:
        return [
            *(token for word in masker.masked(unit)[0].split() for token in words.encode(word)),
            words.eos_id(),
        ]

    def fits(unit: str) -> bool:
        return (
            len(masker.spans(unit)) <= handling["most_spans"] and len(encode(unit)) <= handling["most_tokens"]
        )

    line, outputs = unicodedata.normalize("NFC", line), []
    cutting = handling["language"], set(handling["openers"]), handling["most_sentences"], fits
    for unit in filter(str.strip, units["units"](line, *cutting)):
        if len(ids := encode(unit)) > length:
            sys.exit(f"A sentence has {len(ids)} tokens, and the limit is {length}.")
        output = decode(np.array(ids + [words.pad_id()] * (length - len(ids)), np.int32))
        outputs.append(placeholders["restored"](output, masker.masked(unit)[1]))
    return units["joined"](outputs)


if __name__ == "__main__":
    main(Path(__file__).parent, sys.argv[1:])
