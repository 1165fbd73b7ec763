from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcap.data.splits import SPLITS, assign_splits, hashed_split, split_named
from jaxcap.errors import JaxcapError

NAMES = [f"{number}.jpg" for number in range(2000)]


def test_the_shares_are_80_10_10():
    counts = Counter(assign_splits(NAMES).values())
    assert [counts[split] / len(NAMES) for split in SPLITS] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_the_hash_never_changes():
    """Another hash would move a user's test images into train."""
    held_out = [name for name in NAMES[:30] if hashed_split(name, 0) != "train"]
    assert held_out == ["9.jpg", "10.jpg", "13.jpg", "23.jpg", "24.jpg", "25.jpg"]


def test_the_seed_moves_names_and_spelling_does_not():
    assert assign_splits(NAMES, seed=1) != assign_splits(NAMES)
    assert all(hashed_split(f"CAFE\u0301{name}", 0) == hashed_split(f"café{name}", 0) for name in NAMES)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text(), st.none() | st.sampled_from("abcd")), st.integers(), st.randoms())
def test_order_and_other_names_move_nothing(group_of, seed, random):
    groups = {name: group for name, group in group_of.items() if group}
    whole = assign_splits(group_of, seed=seed, groups=groups)
    some = random.sample(list(group_of), len(group_of) // 2)
    assert assign_splits(some, seed=seed, groups=groups) == {name: whole[name] for name in some}


def test_a_group_stays_together():
    groups = {name: f"album {index % 50}" for index, name in enumerate(NAMES)}
    assigned = assign_splits(NAMES, groups=groups)
    assert len({(groups[name], assigned[name]) for name in NAMES}) == 50
    assert set(assigned.values()) == set(SPLITS)


def test_own_splits_stand():
    own = {name: SPLITS[index % 3] for index, name in enumerate(NAMES)}
    assert assign_splits(NAMES, own=own, known=dict.fromkeys(NAMES, "train")) == own


def test_a_missing_val_is_carved_from_train_alone():
    own = dict.fromkeys(NAMES[:1000], "train") | dict.fromkeys(NAMES[1000:], "test")
    assigned = assign_splits(NAMES, own=own)
    assert [name for name in NAMES if assigned[name] == "test"] == NAMES[1000:]
    assert 70 < Counter(assigned.values())["val"] < 130


def test_own_splits_may_not_divide_a_group():
    with pytest.raises(JaxcapError, match="divide these groups: trip"):
        assign_splits("ab", groups={"a": "trip", "b": "Trip"}, own={"a": "train", "b": "test"})


def test_an_earlier_run_takes_the_place_of_the_hash():
    known = assign_splits(NAMES[:1000], seed=1)
    assert assign_splits(NAMES, known=known) == assign_splits(NAMES) | known


def test_what_was_trained_on_is_never_held_out(caplog):
    assigned = assign_splits("abc", groups=dict.fromkeys("abc", "trip"), known={"a": "test", "b": "train"})
    assert assigned == dict.fromkeys("abc", "train")
    assert "trip" in caplog.text


def test_spellings_of_splits():
    words = ["restval", " Training ", "DEV", "valid", "Test", "holdout"]
    assert [split_named(word) for word in words] == ["train", "train", "val", "val", "test", None]
