import pytest

from jaxcap.data.captions import read_captions
from jaxcap.errors import JaxcapError


def entry(name, split, **more):
    sentences = [{"raw": "A tug-of-war.", "tokens": ["a", "tug", "of", "war"]}]
    return {"filename": name, "split": split, "sentences": sentences, **more}


def test_restval_trains_and_captions_are_raw(write):
    places = [("train", "train2014"), ("restval", "val2014"), ("val", "val2014"), ("test", "val2014")]
    images = [entry(f"{n}.jpg", split, filepath=path, cocoid=n) for n, (split, path) in enumerate(places)]
    photographs = [f"{image['filepath']}/{image['filename']}" for image in images]
    splits = read_captions(write("dataset_coco.json", {"images": images}, *photographs).parent).splits
    ids = {split: [image.image_id for image in images] for split, images in splits.items()}
    assert ids == {"train": [0, 1], "val": [2], "test": [3]}
    assert splits["train"][1].path.parent.name == "val2014"
    assert splits["test"][0].captions == ("A tug-of-war.",)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (entry("a.jpg", "spare"), "the split of a.jpg is 'spare'"),
        (entry("a.jpg", "val", cocoid="n/a"), "the cocoid of a.jpg is 'n/a'"),
        (entry("a.jpg", "val", sentences=[{"tokens": []}]), "has no 'raw'"),
    ],
)
def test_a_bad_entry_is_named(write, image, message):
    with pytest.raises(JaxcapError, match=message):
        read_captions(write("d.json", {"images": [image]}, "a.jpg"))
