"""Tiny prepared sets with the catalogue's schemas, made and read without TensorFlow."""

import struct
import sys

import numpy as np
import pytest

import jaxcap as api
from jaxcap.tasks.base import task_of
from tests.data.reading import by_split, examples
from tests.support import jaxcap, read_json, refusal, tiny

tfds = pytest.importorskip("tensorflow_datasets")
features = tfds.features


def dataset(name, **flags):
    config = api.experiment(name, **flags)
    return task_of(config).read(config)


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))

    def prepare(name, config, schema, splits):
        class Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            VERSION = tfds.core.Version("1.0.0")
            BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=config)] if config else []

            def _info(self):
                return tfds.core.DatasetInfo(builder=self, features=schema)

            def _split_generators(self, manager):
                return {split: self._generate_examples(rows) for split, rows in splits.items()}

            def _generate_examples(self, rows):
                yield from enumerate(rows)

        Builder.name = name
        builder = Builder(data_dir=tmp_path / "tfds", file_format="array_record")
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        return builder.data_path

    return prepare


def test_coco_captions_trains_on_karpathys_splits(prepare, photos, tmp_path):
    objects = {"id": np.int64, "area": np.int64, "bbox": features.BBoxFeature(), "is_crowd": np.bool_}
    schema = {
        "image": features.Image(encoding_format="jpeg"),
        "image/filename": features.Text(),
        "image/id": np.int64,
        "objects": features.Sequence(objects | {"label": features.ClassLabel(num_classes=80)}),
        "captions": features.Sequence({"text": np.str_, "id": np.int64}),
    }
    thing = {"id": 1, "area": 2, "bbox": features.BBox(0.0, 0.0, 1.0, 1.0), "is_crowd": False, "label": 3}
    rows = [
        {
            "image": str(file),
            "image/filename": file.name,
            "image/id": number,
            "objects": [thing] * (number % 2),
        }
        | {"captions": [{"text": "A café.\n", "id": 1}, {"text": "A wall", "id": 2}]}
        for number, file in enumerate(sorted(photos.glob("*.jpg")))
    ]
    splits = {"train": rows[:9], "restval": rows[9:12], "val": rows[12:14], "test": rows[14:17]}
    prepare("coco_captions", "2014", features.FeaturesDict(schema), splits)
    found = by_split(dataset("fc", data="tfds:coco_captions"))
    assert list(map(len, found.values())) == [12, 2, 3] and found["val"][0].captions == ("A café.", "A wall")
    assert found["val"][0].path.read_bytes() == (photos / rows[12]["image/filename"]).read_bytes()
    jaxcap(*tiny("tfds:coco_captions", tmp_path / "run", {"train.steps": 1}))
    assert (
        read_json(tmp_path / "run/config.json")["data"] == "tfds:coco_captions"
        and "tensorflow" not in sys.modules
    )


def test_wmt_is_read_in_either_direction_and_from_tfrecords(prepare):
    pairs = {
        split: [{"de": f"Größe\n{split}", "en": f"Size {split}"}] for split in ("train", "validation", "test")
    }
    folder = prepare("wmt14_translate", "de-en", features.Translation(languages=("de", "en")), pairs)

    def read(languages):
        corpus = dataset("rnnsearch", data="tfds:wmt14_translate", languages=languages)
        return [pair[1:3] for pair in by_split(corpus)["val"]]

    assert read("de-en") == [("Größe validation", "Size validation")]

    from array_record.python.array_record_module import ArrayRecordReader

    for file in folder.glob("*.array_record-*"):
        records = (
            struct.pack("<QI", len(own), 0) + own + bytes(4)
            for own in ArrayRecordReader(str(file)).read_all()
        )
        file.with_name(file.name.replace("array_record", "tfrecord")).write_bytes(b"".join(records))
        file.unlink()
    (folder / "dataset_info.json").write_text(
        (folder / "dataset_info.json").read_text().replace("array_record", "tfrecord")
    )
    assert read("en-de") == [("Size validation", "Größe validation")]
    next(folder.glob("*train.tfrecord*")).write_bytes(b"")
    with pytest.raises(api.JaxcapError, match="0 of its 1 train examples"):
        read("de-en")


@pytest.mark.parametrize(
    ("name", "config", "classes", "texts", "expected"),
    [
        ("imdb_reviews", "plain_text", ["neg", "pos"], {"text": "Fine.<br />"}, "Fine.<br />"),
        ("yelp_polarity_reviews", None, ["1", "2"], {"text": 'A.\\nIt is \\""so\\""'}, 'A.\nIt is "so"'),
        (
            "ag_news_subset",
            None,
            ["World", "Sports", "Business", "Sci/Tech"],
            {"title": "A", "description": "B"},
            "A\n\nB",
        ),
    ],
)
def test_documents_get_their_classes_names(prepare, name, config, classes, texts, expected):
    schema = {key: features.Text() for key in texts} | {"label": features.ClassLabel(names=classes)}
    splits = {
        split: [texts | {"label": label}]
        for split, label in (("train", 0), ("test", 1), ("unsupervised", -1))
    }
    prepare(name, config, features.FeaturesDict(schema), splits)
    found = sorted(
        (document[2:5] for document in examples(dataset("han", data=f"tfds:{name}"))),
        key=lambda found: found[2] == "test",
    )
    assert found == [(expected, classes[0], "train"), (expected, classes[1], "test")]


def test_an_unprepared_or_unfit_set_is_named(prepare, tmp_path):
    workdir = f"--workdir={tmp_path / 'run'}"
    assert "tfds build imdb_reviews" in refusal("--exp=han", "--data=tfds:imdb_reviews", workdir)
    assert "reads coco_captions" in refusal("--exp=fc", "--data=tfds:imdb_reviews", workdir)
