"""A damaged file is read, or refused with a message. No reader may fail in any other way."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxcap as api
from jaxcap.data.critiques.aspects import PCCD_ASPECTS
from jaxcap.data.critiques.layouts import read_critiques
from jaxcap.data.monolingual.dictionary import read_dictionary
from jaxcap.data.word_vectors import read_word_vectors
from tests.data import reading
from tests.data.reading import read_captions

CRITIQUE = api.Config(model=None, objective=api.Critique())
COCO = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [{"image_id": 1, "caption": "A dog."}]}
KARPATHY = {"images": [{"filename": "a.jpg", "split": "train", "sentences": [{"raw": "A dog."}]}]}
PCCD = [{"title": "a", "score": list("1234N67"), **dict.fromkeys(PCCD_ASPECTS, "Hi Jo,Good.")}]


def documents(file):
    return reading.by_split(reading.documents(file))


def pairs(file):
    return reading.by_split(reading.pairs(file))


def critiques(file):
    return read_critiques(file, CRITIQUE)


SAMPLES = {
    "captions.csv": (read_captions, 'image,caption,split\na.jpg,"A dog, wet",train\n'),
    "captions.jsonl": (read_captions, '{"image": "a.jpg", "caption": ["A dog."]}\n'),
    "Flickr8k.token.txt": (read_captions, "a.jpg#0\tA dog .\na.jpg#1\tA pup .\n"),
    "coco.json": (read_captions, json.dumps(COCO)),
    "karpathy.json": (read_captions, json.dumps(KARPATHY)),
    "pairs.tsv": (pairs, "de\ten\nEin Hund\tA dog\nJa\tYes\n"),
    "notes.csv": (documents, 'label,title,text\na,One,"Two, three"\nb,Four,Five\n'),
    "zhang.csv": (documents, '"1","One","Two"\n"2","Four","Five"\n'),
    "notes.jsonl": (documents, '{"text": "One", "label": 1}\n'),
    "critiques.csv": (critiques, "image,aspect,comment,score\na.jpg,focus,Soft.,4\n"),
    "guru.json": (critiques, json.dumps(PCCD)),
    "vectors.txt": (lambda file: read_word_vectors(file, {"a", "b"}), "2 2\na 0.5 1\nb 1e-3 -2\n"),
    "dictionary.txt": (read_dictionary, "hund dog\nja yes\n"),
}
TROUBLE = st.sampled_from(
    [*'",;\t|\n\r \0[]{}:#\\\x85\ufeff\udcff²', "", "null", "1e999", "-1", "[]", "{}", "\\ud800", "sep="]
)
VALUES = st.sampled_from([None, True, 0, -1.5, "", "\0", "\ud800", "x" * 300, [], [None], [[]], {}, {"a": 1}])


def spoilt(value, data):
    """With one value, at any depth, replaced."""
    if not (value and isinstance(value, dict | list)) or data.draw(st.integers(0, 5)) == 5:
        return data.draw(VALUES)
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    value = value.copy()
    value[key] = spoilt(value[key], data)
    return value


@pytest.mark.parametrize("name", SAMPLES)
@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_reader_meets_damage(name, tmp_path, data):
    (read, text), file = SAMPLES[name], tmp_path / name
    (tmp_path / "a.jpg").touch()
    file.write_text(text)
    assert read(file)
    if ".json" in name and data.draw(st.booleans()):
        text = json.dumps(spoilt(json.loads(text), data))
    else:
        for start, length, trouble in data.draw(
            st.lists(st.tuples(st.integers(0, len(text)), st.integers(0, 8), TROUBLE), max_size=4)
        ):
            text = text[:start] + trouble + text[start + length :]
    file.write_bytes(text.encode(errors="surrogateescape"))
    with contextlib.suppress(api.JaxcapError):
        read(file)


@pytest.mark.parametrize("name", [name for name in SAMPLES if ".json" in name])
def test_deep_nesting_is_refused(name, tmp_path):
    (tmp_path / name).write_text("[" * 200_000)
    with pytest.raises(api.JaxcapError, match=r"nests too deeply|recursion"):
        SAMPLES[name][0](tmp_path / name)


@pytest.mark.parametrize("read", [read_captions, pairs, documents, critiques, read_dictionary])
def test_a_workbook_is_refused_with_the_cure(read, tmp_path):
    (tmp_path / "Book 1.XLSX").write_bytes(b"PK\3\4")
    with pytest.raises(api.JaxcapError, match="CSV UTF-8"):
        read(tmp_path / "Book 1.XLSX")
