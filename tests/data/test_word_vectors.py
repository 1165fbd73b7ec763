import gzip

import pytest

from jaxcap.data.word_vectors import read_word_vectors
from jaxcap.errors import JaxcapError

LINES = [
    "the 0.5 -1",
    "Dog 9 9",
    "dog 1e-1 2",
    "Paris 3 4",
    "at name@host 7 7",
    "new\u00a0york 8 8",
    "other 0 0",
]
WORDS = {"the", "dog", "paris", "at", "new", "absent"}


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "7 2\n" + " \n".join(LINES) + " \n",
        "\ufeff7 2\r\n\r\n" + "\r\n".join(LINES).replace(" ", "\t"),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.vec.gz"])
def test_each_way_of_saving_gives_the_same_vectors(tmp_path, text, name):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    found = {word: list(vector) for word, vector in read_word_vectors(tmp_path / name, WORDS).items()}
    assert found == {"the": [0.5, -1], "dog": [pytest.approx(0.1), 2], "paris": [3, 4]}


@pytest.mark.parametrize("line", ["dog 1", "dog 1 2 3", "dog 1 nan", "dog 0,5 1,5"])
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "a.txt").write_text(f"the 1 2\n{line}\n")
    with pytest.raises(JaxcapError, match="line 2: expected a word and 2 numbers"):
        read_word_vectors(tmp_path / "a.txt", WORDS)


def test_an_empty_file_is_called_one(tmp_path):
    (tmp_path / "a.txt").write_text("\n")
    with pytest.raises(JaxcapError, match="is empty"):
        read_word_vectors(tmp_path / "a.txt", WORDS)
