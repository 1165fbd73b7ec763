import json

import pytest

from tests.data.reading import read_captions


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
        return {image.name: list(image.captions) for image in read_captions(source, **options)}

    return captions_of


@pytest.fixture
def splits_of():
    def splits_of(source, **options):
        return {image.name: image.split for image in read_captions(source, **options)}

    return splits_of
