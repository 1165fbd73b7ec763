import json

import pytest

from jaxcap.data.captions import read_captions


@pytest.fixture
def write(tmp_path):
    """Writes text or JSON to a file of the data folder, and empty photographs, which no reader opens."""
    folder = tmp_path / "home" / "data"

    def write(name, content, *photographs):
        text = content if isinstance(content, str) else json.dumps(content)
        for file, filling in {name: text, **dict.fromkeys(photographs, "")}.items():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(filling.encode())
        return folder / name

    return write


@pytest.fixture
def captions_of():
    def captions_of(source, **options):
        splits = read_captions(source, **options).splits
        return {image.name: list(image.captions) for images in splits.values() for image in images}

    return captions_of


@pytest.fixture
def splits_of():
    def splits_of(source, **options):
        splits = read_captions(source, **options).splits
        return {image.name: split for split, images in splits.items() for image in images}

    return splits_of
