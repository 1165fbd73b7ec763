"""Decodes with the export beside this file, without jaxcap: python decode.py PHOTOGRAPH_OR_SENTENCE...

The artefact takes one picture's pixels, or one sentence's padded ids. It gives ids and their score.
"""

import sys
import unicodedata
from pathlib import Path

import jax
import numpy as np
from sentencepiece import SentencePieceProcessor


def main(folder: Path, inputs: list[str]) -> None:
    decoder = jax.export.deserialize(bytearray((folder / "decoder.jaxexport").read_bytes()))
    words = SentencePieceProcessor(model_file=str(folder / "vocabulary.model"))
    shape, decode = decoder.in_avals[0].shape, jax.jit(decoder.call)
    for each in inputs:
        ids, _ = decode(pixels(each, shape[0]) if len(shape) == 3 else tokens(folder, each, shape[0]))
        print(words.decode(np.asarray(ids).tolist()))


def pixels(file: str, side: int) -> np.ndarray:
    from PIL import Image, ImageOps

    upright = ImageOps.exif_transpose(Image.open(file)).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    return np.array(flat.resize((side, side), Image.Resampling.BICUBIC))


def tokens(folder: Path, sentence: str, length: int) -> np.ndarray:
    words = SentencePieceProcessor(model_file=str(folder / "source_vocabulary.model"))
    pieces = (words.encode(word) for word in unicodedata.normalize("NFC", sentence).split())
    ids = [*(token for own in pieces for token in own), words.eos_id()]
    if len(ids) > length:
        sys.exit(f"A sentence has {len(ids)} tokens, and the limit is {length}.")
    return np.array(ids + [words.pad_id()] * (length - len(ids)), np.int32)


if __name__ == "__main__":
    main(Path(__file__).parent, sys.argv[1:])
