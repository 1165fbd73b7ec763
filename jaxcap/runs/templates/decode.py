"""Decodes with the export beside this file, without jaxcap: python decode.py IMAGE_OR_SENTENCE...

The artefact takes one picture's pixels, or one sentence's padded ids. It gives ids and their score.
"""

import re
import sys
import unicodedata
from pathlib import Path

import jax
import numpy as np
from sentencepiece import SentencePieceProcessor

COPIED, PLACEHOLDERS = "", ""
"""A translator may see these characters in place of what that pattern finds, such as addresses."""


def main(folder: Path, inputs: list[str]) -> None:
    decoder = jax.export.deserialize(bytearray((folder / "decoder.jaxexport").read_bytes()))
    words = SentencePieceProcessor(model_file=str(folder / "vocabulary.model"))
    shape, decode = decoder.in_avals[0].shape, jax.jit(decoder.call)
    for source in inputs:
        spans = dict.fromkeys(re.findall(COPIED, source, re.ASCII) if COPIED else ())
        longest = sorted(spans, key=len, reverse=True)[: len(PLACEHOLDERS)]
        marks = dict(zip((span for span in spans if span in longest), PLACEHOLDERS, strict=False))
        masked = re.sub(COPIED, lambda span, marks=marks: marks.get(span[0], span[0]), source, flags=re.ASCII)  # type: ignore[misc]
        given = pixels(source, shape[0]) if len(shape) == 3 else tokens(folder, masked, shape[0])
        ids = decode(given)[0].tolist()
        text = re.sub(r"<unk> \d+", "<unk>", words.decode(ids))  # A hidden word carries its id.
        print(text.translate(dict.fromkeys(map(ord, PLACEHOLDERS)) | {ord(m): s for s, m in marks.items()}))
        if words.eos_id() not in ids:
            sys.exit("That output is cut, since it did not end within the length limit.")


def pixels(file: str, side: int) -> np.ndarray:
    from PIL import Image, ImageOps

    upright = ImageOps.exif_transpose(Image.open(file)).convert("RGBA")
    flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    return np.array(flat.resize((side, side), Image.Resampling.BICUBIC))


def tokens(folder: Path, sentence: str, length: int) -> np.ndarray:
    words = SentencePieceProcessor(model_file=str(folder / "source_vocabulary.model"))
    pieces = (words.encode(word) for word in unicodedata.normalize("NFC", sentence).split())
    ids = [*(token for word in pieces for token in word), words.eos_id()]
    if len(ids) > length:
        sys.exit(f"A sentence has {len(ids)} tokens, and the limit is {length}.")
    return np.array(ids + [words.pad_id()] * (length - len(ids)), np.int32)


if __name__ == "__main__":
    main(Path(__file__).parent, sys.argv[1:])
