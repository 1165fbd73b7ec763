import pytest

from jaxcap.errors import JaxcapError
from tests.data.reading import read_captions


def entry(name, split, **more):
    sentences = [{"raw": "A tug-of-war.", "tokens": ["a", "tug", "of", "war"]}]
    return {"filename": name, "split": split, "sentences": sentences, **more}


def test_restval_trains_and_captions_are_raw(write):
    places = [("train", "train2014"), ("restval", "val2014"), ("val", "val2014"), ("test", "val2014")]
    images = [entry(f"{n}.jpg", split, filepath=path, cocoid=n) for n, (split, path) in enumerate(places)]
    photographs = [f"{image['filepath']}/{image['filename']}" for image in images]
    found = read_captions(write("dataset_coco.json", {"images": images}, *photographs).parent)
    assert [image.split for image in found] == ["train", "train", "val", "test"]
    assert found[1].path.parent.name == "val2014" and found[3].captions == ("A tug-of-war.",)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (entry("a.jpg", "spare"), "the split of a.jpg is 'spare'"),
        (entry("a.jpg", "val", sentences=[{"tokens": []}]), "has no 'raw'"),
    ],
)
def test_a_bad_entry_is_named(write, image, message):
    with pytest.raises(JaxcapError, match=message):
        read_captions(write("d.json", {"images": [image]}, "a.jpg"))
