import numpy as np
import pytest

from jaxcap.data import feature_store
from jaxcap.data.feature_store import FeatureStore
from jaxcap.errors import JaxcapError


def test_rows_come_back_by_digest_and_a_damaged_shard_counts_as_absent(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_store, "SHARD_IMAGES", 2)
    rows = np.random.default_rng(0).normal(size=(5, 3, 4)).astype(np.float16)
    FeatureStore(tmp_path).add(zip("abcde", rows, strict=True))
    np.testing.assert_array_equal(FeatureStore(tmp_path).read("ebba"), rows[[4, 1, 1, 0]])
    last = min(tmp_path.glob("*.npy"), key=lambda file: file.stat().st_size)
    last.write_bytes(last.read_bytes()[:-1])
    assert [digest in FeatureStore(tmp_path) for digest in "abcde"] == [True] * 4 + [False]


def test_a_shard_that_is_cut_while_it_is_open_is_named(tmp_path):
    store = FeatureStore(tmp_path)
    store.add(zip("ab", np.ones((2, 3, 4), np.float16), strict=True))
    (shard,) = tmp_path.glob("*.npy")
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(JaxcapError, match=shard.name):
        store.read("ab")
