import os

import pytest

from jaxcap.data.captions import read_captions
from jaxcap.data.captions.layouts import MAX_FILE_BYTES
from jaxcap.errors import JaxcapError

ROW = "image,caption\n{},x"


@pytest.mark.parametrize("pattern", ["{}.csv", "Captions_{}.CSV", "{}/metadata.csv"])
def test_one_file_for_each_split(write, splits_of, pattern):
    folder = write("readme.txt", "").parent
    for word in ("train", "dev", "test"):
        write(pattern.format(word), ROW.format("1.jpg"), f"{word}/1.jpg")
    assert splits_of(folder) == {"train/1.jpg": "train", "dev/1.jpg": "val", "test/1.jpg": "test"}


def test_the_caption_file_nearest_the_top_is_read(write, captions_of):
    write("old/t.csv", ROW.format("b.jpg"), "a.jpg", "b.jpg")
    write("settings.json", {"size": 3})
    write("~$t.csv", "")
    assert captions_of(write("t.csv", ROW.format("a.jpg")).parent) == {"a.jpg": ["x"]}


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ([], "absent", "absent does not exist"),
        ([], ".", "no caption file"),
        ([], "a.jpg", "is a photograph"),
        (["one.csv", "two.csv"], ".", "several caption files: one.csv, two.csv"),
        (["sheet.xlsx"], ".", "sheet.xlsx is a workbook.*CSV UTF-8"),
        (["set.tar.gz"], "set.tar.gz", "is an archive"),
        (["captions.json"], ".", "captions.json is not valid JSON"),
    ],
)
def test_a_source_that_cannot_be_used_gives_one_line(write, files, source, message):
    folder = write("a.jpg", "", *files).parent
    with pytest.raises(JaxcapError, match=f"^.*{message}.*$"):
        read_captions(folder / source)


@pytest.mark.parametrize(
    ("name", "options", "flag"),
    [("c.json", {"encoding": "cp1252"}, "--encoding"), ("c.token", {"group_column": "g"}, "--columns.group")],
)
def test_a_flag_that_would_be_ignored_is_refused(write, name, options, flag):
    with pytest.raises(JaxcapError, match=f"no use for {flag}"):
        read_captions(write(name, ""), **options)


def test_a_file_over_the_limit_is_refused_unread(write):
    os.truncate(file := write("c.json", ""), MAX_FILE_BYTES + 1)  # Sparse, so it takes no room.
    with pytest.raises(JaxcapError, match="over the limit"):
        read_captions(file)


def sizes(data):
    return [(len(images), sum(len(image.captions) for image in images)) for images in data.splits.values()]


def test_real_flickr8k_reads_alike_in_its_three_forms(real_data, captions_of, caplog):
    folder = real_data / "flickr8k"
    released = read_captions(folder)
    assert sizes(released) == [(6000, 30000), (1000, 5000), (1000, 5000)]
    assert "no file (1): 2258277193_586949ec62.jpg.1" in caplog.text
    assert "in no split (91)" in caplog.text

    table = captions_of(folder / "extras/captions.txt")
    assert (len(table), sum(map(len, table.values()))) == (8091, 40455)
    assert all(table[i.name] == list(i.captions) for images in released.splits.values() for i in images)

    karpathy = read_captions(folder / "extras/dataset_flickr8k_excerpt.json")
    assert sizes(karpathy) == [(120, 600), (40, 200), (40, 200)]
    for split, images in karpathy.splits.items():
        assert {image.path for image in images} <= {image.path for image in released.splits[split]}


def test_real_coco(real_data):
    data = read_captions(real_data / "coco_sample")
    assert sizes(data) == [(80, 400), (79, 395), (0, 0)]
    assert all(image.image_id == int(image.path.stem) for image in data.splits["val"])
