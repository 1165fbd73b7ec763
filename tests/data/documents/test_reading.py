import csv
import gzip
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcap.config import Columns
from jaxcap.data.documents.lanes import LANE
from jaxcap.data.documents.layouts import divided, find_documents
from jaxcap.data.documents.records import Document, classes_of
from jaxcap.data.documents.sentences import normalised, split_text
from jaxcap.data.documents.table import read_documents
from jaxcap.errors import JaxcapError
from jaxcap.metrics.classification import ClassScores

EXPECTED = [("Up\n\nIt rose, fast.", "1"), ("Down\n\nIt fell.", "2")]
FORMS = {
    "a.csv": 'label,title,description\n1,Up,"It rose, fast."\n2,Down,It fell.\n',
    "b.CSV": "\ufeffNews\r\n\r\nTitle;Description;Class\r\nUp;It rose, fast.;1\r\n;;\r\nDown;It fell.;2",
    "c.tsv": "text\tLABEL\ttitle\nIt rose, fast.\t1\tUp\nIt fell.\t2\tDown\n",
    "zhang.csv": '"1","Up","It rose, fast."\n"2","Down","It fell."\n',
    "yelp.csv": '"1","Up\\n\\nIt rose, fast."\n"2","Down\\n\\nIt fell."\n',
    "titled.csv": 'News,,\n\n1,Up,"It rose, fast."\n2,Down,It fell.\n',
    "stated.csv": "sep=;\n1;Up;It rose, fast.\n2;Down;It fell.\n",
    "year.csv": '2024, week 3\ntitle,text,label\nUp,"It rose, fast.",1\nDown,It fell.,2\n',
    "numbered.csv": '0,title,text,label\n7,Up,"It rose, fast.",1\n8,Down,It fell.,2\n',
    "crlf.jsonl": "\n".join(json.dumps({"text": t.replace("\n", "\r\n"), "label": n}) for t, n in EXPECTED),
    "d.jsonl": "\n".join(json.dumps({"text": text, "label": int(label)}) for text, label in EXPECTED),
}


def read(place, **columns):
    return [document[1:3] for document in find_documents(place, Columns(**columns), None)]


def table(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gives_the_same_documents(name, tmp_path):
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FORMS[name].encode()))
    assert read(table(tmp_path, FORMS[name], name)) == read(tmp_path / f"{name}.gz") == EXPECTED


def test_columns_are_chosen_by_name_or_number_and_never_guessed(tmp_path):
    file = table(tmp_path, "review,sentiment,rating,summary\nFine.,good,8,Yes\n")
    with pytest.raises(JaxcapError, match=r"label is ambiguous.*review, sentiment, rating, summary"):
        read(file)
    assert (
        read(file, text="Summary, review", label="rating")
        == read(file, text="4,1", label="3")
        == [("Yes\n\nFine.", "8")]
    )
    with pytest.raises(JaxcapError, match="cannot be both"):
        read(file, text="review,rating", label="rating")
    bare = table(tmp_path, "ham\tSee you, soon\nspam\tWin now\n", "sms.tsv")
    with pytest.raises(JaxcapError, match="no header"):
        read(bare)
    assert read(bare, text="2", label="1") == [("See you, soon", "ham"), ("Win now", "spam")]
    assert read(table(tmp_path, "0,1\nFine.,a\n"), text="0", label="1") == [("Fine.", "a")]


@pytest.mark.parametrize(
    "text",
    [
        'ham,"Call, text, or write"\nspam,Win; now\n',
        'ham;Call, text, or write\nspam;"Win; now"\n',
        "ham|Call, text, or write\nspam|Win; now\n",
        "ham\tCall, text, or write\nspam\tWin; now\n",
        'Messages\nlabel,text\nham,"Call, text, or write"\nspam,Win; now\n',
    ],
)
def test_columns_by_number_with_any_delimiter_and_no_row_lost(text, tmp_path):
    expected = [("Call, text, or write", "ham"), ("Win; now", "spam")]
    assert read(table(tmp_path, text), label="1", text="2") == expected


def test_numbers_count_unnamed_columns_and_a_doubtful_header_is_named(tmp_path, logs):
    assert read(table(tmp_path, ",text,label,by\n0,Fine.,a,Jo\n"), text="2", label="3") == [("Fine.", "a")]
    assert "header" not in logs.text
    read(table(tmp_path, "review,Fine.\nnews,It fell.\n"), label="1", text="2")
    assert "read as the header, not as a document: review, Fine." in logs.text


def test_a_decimal_comma_in_the_first_label_is_no_delimiter(tmp_path):
    assert read(table(tmp_path, "1,0;Fine\n4,5;Good\n")) == [("Fine", "1,0"), ("Good", "4,5")]


def test_ids_and_labels_do_not_become_text(tmp_path):
    file = table(tmp_path, "17,0,Fine.\n18,1,Poor.\n")
    for label, labelled in ((None, True), ("2", True), (None, False)):
        with pytest.raises(JaxcapError, match="may hold ids"):
            read_documents(file, Columns(label=label), None, labelled=labelled)
    assert read(file, label="2", text="3") == [("Fine.", "0"), ("Poor.", "1")]


def test_rows_that_look_like_a_header_and_empty_ones_keep_their_place(tmp_path, logs):
    def texts(text):
        return [each.text for each in read_documents(table(tmp_path, text), Columns(), None, labelled=False)]

    assert texts("1,\n1,2\n2,Fine.\n") == ["", "2", "Fine."]
    assert texts("3,Title,Text\n") == ["Title\n\nText"]
    assert texts("text\nFine.\ntext\n") == ["Fine."] and "skipped line 3, as a repeat" in logs.text


def test_a_long_document_without_a_header(tmp_path):
    csv.field_size_limit(131_072)  # As in a new process.
    assert read(table(tmp_path, "1," + "x" * 200_000)) == [("x" * 200_000, "1")]


def test_a_copy_of_a_table_and_an_unread_workbook_are_named(tmp_path, logs):
    for name in ("train.csv", "train - Copy.csv", "test.xlsx"):
        table(tmp_path, FORMS["a.csv"], name)
    read(tmp_path)
    assert "are all read as train" in logs.text and "not reading test.xlsx" in logs.text


def test_empty_texts_and_missing_labels_are_named(tmp_path, logs):
    assert read(table(tmp_path, "text,label\n ,a\nOne,\nTwo,b\n")) == [("Two", "b")]
    assert "no text: table.csv, line 2" in logs.text and "no label: table.csv, line 3" in logs.text


def test_a_folder_for_each_class_with_or_without_splits(tmp_path, logs):
    for name in (
        "train/pos/1.txt",
        "train/neg/2",
        "train/unsup/3.txt",
        "train/pos/.DS_Store",
        "Test/pos/4.txt",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    found = {document[1:4] for document in find_documents(tmp_path, Columns(), None)}
    assert found == {
        ("train/pos/1.txt", "pos", "train"),
        ("train/neg/2", "neg", "train"),
        ("Test/pos/4.txt", "pos", "test"),
    }
    assert len(read(tmp_path / "train")) == 2 and "not reading unsup" in logs.text


def test_a_hashed_split_ignores_order_and_keeps_copies_and_groups_together():
    documents = [Document("", f"Text {number % 150}", "a") for number in range(300)]
    splits = divided(documents, 0)
    assert splits == divided(documents[::-1], 0) and all(splits.values())
    assert sum(len(set(own)) for own in splits.values()) == 150
    grouped = divided([each._replace(group=each.text[-1]) for each in documents], 0)
    assert sum(len({each.group for each in own}) for own in grouped.values()) == 10
    own = divided([each._replace(split="train") for each in documents[:150]], 0)
    assert own["val"] and not own["test"]


def test_classes_keep_their_commonest_spelling_and_one_or_too_many_are_refused(logs):
    def classes(*labels):
        return classes_of([Document("", "x", label) for label in labels])

    assert (
        classes("Sport", "sport", "Sport", "art", "art") == ["art", "Sport"] and "Sport = sport" in logs.text
    )
    assert classes("10", "10", "2", "2.0", "2") == ["2", "10"]
    assert classes("1", "1,0", "1.00", "2") == ["1", "2"]
    classes("1", "#DIV/0!")
    assert "#DIV/0! counts as a class" in logs.text
    with pytest.raises(JaxcapError, match="one class, 'a'"):
        classes("a", "A", "a")
    with pytest.raises(JaxcapError, match="30 classes"):
        classes(*map(str, range(30)))


def test_sentences_and_words():
    sentences = split_text("Dr. Lee isn’t bad\x85 at 3.5!<br /><br />it was 好看", "en", "")
    assert [list(map(normalised, words)) for words in sentences] == [
        ["dr", ".", "lee", "isn't", "bad", "at", "3", ".", "5", "!"],
        ["it", "was", "好", "看"],
    ]
    assert list(map(len, split_text("word " * 130, "en", ""))) == [44, 44, 42]
    with pytest.raises(JaxcapError, match="limit is 2,000,000"):
        split_text("a" * 2_000_001, "en", "")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.text(st.characters(exclude_categories=("C", "Z"), exclude_characters="<"), max_size=9)
        | st.sampled_from(['"', ". ", " ", "\n\n", "(", "?"])
    )
)
def test_splitting_loses_no_character(pieces):
    text = "".join(pieces)
    sentences = split_text(text, "en", "")
    assert "".join(word.strip() for words in sentences for word in words) == "".join(text.split())
    assert all(0 < len(words) <= LANE for words in sentences)


def test_the_scores_are_scikit_learns():
    metrics = pytest.importorskip("sklearn.metrics")
    draw = random.Random(0)
    truths, outputs = draw.choices("abcz", [5, 3, 1, 1], k=200), draw.choices("abcd", k=200)
    scores = ClassScores(truths, outputs, "abcde")
    assert scores["accuracy"] == pytest.approx(100 * metrics.accuracy_score(truths, outputs))
    assert scores["macro_f1"] == pytest.approx(100 * metrics.f1_score(truths, outputs, average="macro"))
    assert [list(map(int, row[1:-1])) for row in scores.table()[1:]] == metrics.confusion_matrix(
        truths, outputs
    ).tolist()


def test_the_real_sets_are_read_whole(real_data):
    assert len(read(real_data / "ag_news")) == 7600
    splits = divided(find_documents(real_data / "imdb", Columns(label="rating"), None), 0)
    assert list(map(len, splits.values())) == [22404, 2500, 10000]
