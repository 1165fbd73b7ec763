import numpy as np
import pytest

from jaxcap.data.own_features import common_shape, read_features
from jaxcap.errors import JaxcapError
from tests.data.reading import read_captions

GRID = np.arange(2 * 3 * 8).reshape(2, 3, 8)


@pytest.mark.parametrize(
    "array",
    [GRID, GRID[None], GRID.transpose(2, 0, 1), GRID.reshape(6, 8).astype(">f8"), GRID.reshape(1, 6, 8)],
)
def test_every_layout_gives_the_same_regions(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", feat=array, boxes=np.zeros((6, 4)))
    for file in tmp_path.iterdir():
        assert common_shape([file]) == (6, 8)
        np.testing.assert_array_equal(read_features(file, 7, 8), [*GRID.reshape(6, 8), [np.nan] * 8])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((2, 9)), "width 9"),
        (np.zeros((5, 8)), "5 regions"),
        (np.zeros((0, 8)), "shape"),
        (np.full(8, np.nan), "NaN"),
        (np.full(8, 1e6), "65,504"),
        (np.array([{}] * 8), "allow_pickle=False"),
    ],
)
def test_unusable_features_are_refused_by_name(tmp_path, array, cause):
    np.save(tmp_path / "odd.npy", array)
    with pytest.raises(JaxcapError, match=f"odd.npy.*{cause}"):
        read_features(tmp_path / "odd.npy", 4, 8)


def files_for(folder, names, files):
    (folder / "captions.csv").write_text("image,caption\n" + "".join(f"{name},a dog\n" for name in names))
    for name in files:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    images = read_captions(folder / "captions.csv", features=folder)
    return {image.name: str(image.path.relative_to(folder)) for image in images}


def test_names_find_their_files(tmp_path):
    wanted = {
        "A.JPG": "a.npy",
        "b.png": "b.png.npz",
        "c": "x/c.npy",
        "p/d.jpg": "d.npy",
        "p/e.jpg": "p/e.npy",
    }
    assert files_for(tmp_path, wanted, [*wanted.values(), "q/e.npy"]) == wanted


@pytest.mark.parametrize(
    ("names", "files", "cause"),
    [
        (["a.jpg", "p/b.jpg"], ["a.npy", "q/b.npy"], "nothing for 1 images.*p/b.jpg"),
        (["a.jpg"], ["p/a.npy", "q/a.npy"], "could be any of"),
        (["p/a.jpg", "q/a.jpg"], ["a.npy"], "fits both"),
    ],
)
def test_a_missing_or_doubtful_file_is_refused(tmp_path, names, files, cause):
    with pytest.raises(JaxcapError, match=cause):
        files_for(tmp_path, names, files)
