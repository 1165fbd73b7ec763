import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcap.data.history import History
from jaxcap.data.splits import (
    OPEN,
    SPLITS,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    Index,
    divide,
    hashed_split,
    split_in,
    split_named,
    text_keys,
)
from jaxcap.errors import JaxcapError

NAMES = [f"{number}.jpg" for number in range(2000)]


def divided(texts, given=None, groups=(), seed=0, history=None, names=None):
    given = np.array([OPEN] * len(texts) if given is None else given, np.uint8)
    index = Index(text_keys(texts, seed)[:, None], given, names and text_keys(names, seed), groups)
    earlier = History({split: text_keys(held, seed) for split, held in (history or {}).items()})
    return divide(index, seed, earlier.placements(index))


def test_the_shares_are_80_10_10():
    assert np.bincount(divided(NAMES)) / len(NAMES) == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_the_hash_never_changes():
    """Another hash would move a user's test images into train."""
    held_out = [name for name, code in zip(NAMES[:30], divided(NAMES), strict=False) if code != TRAIN]
    assert held_out == ["9.jpg", "10.jpg", "13.jpg", "23.jpg", "24.jpg", "25.jpg"]


def test_the_seed_moves_names_and_spelling_does_not():
    assert (divided(NAMES, seed=1) != divided(NAMES)).any()
    assert all(hashed_split(f"CAFE\u0301{name}", 0) == hashed_split(f"café{name}", 0) for name in NAMES)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers().map(str), st.none() | st.sampled_from("abcd"), min_size=2), st.randoms())
def test_order_and_other_examples_move_nothing(group_of, random):
    whole = dict(zip(group_of, divided(group_of, groups=list(group_of.values())), strict=True))
    some = random.sample(list(group_of), len(group_of) // 2)
    assert list(divided(some, groups=[group_of[name] for name in some])) == [whole[name] for name in some]


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 20), st.sampled_from([TRAIN, VAL, TEST])), min_size=1, max_size=60),
    st.booleans(),
    st.integers(0, 99),
)
def test_no_input_is_in_two_splits_and_a_given_test_set_stays_whole(rows, are_given, seed):
    texts, given = np.array([str(text) for text, _ in rows]), np.array([code for _, code in rows])
    names = [f"{row}.jpg" for row in range(len(rows))]
    codes = divided(texts, given if are_given else None, seed=seed, names=names)
    assert sum(len(set(texts[codes == code])) for code in (TRAIN, VAL, TEST)) == len(set(texts))
    if are_given:
        assert ((codes == TEST) == (given == TEST)).all()
    else:
        assert UNUSED not in codes


def test_a_group_stays_together_and_takes_its_copies_along():
    groups = [f"album {index % 50}" for index in range(len(NAMES))]
    codes = divided([*NAMES, NAMES[9]], groups=[*groups, None])
    assert len(set(zip(groups, codes, strict=False))) == 50 and len(set(codes)) == 3 and codes[-1] == codes[9]


def test_given_splits_stand():
    given = np.arange(len(NAMES)) % 3
    assert (divided(NAMES, given, history={"train": NAMES}) == given).all()


def test_a_missing_val_is_drawn_from_train_alone():
    codes = divided(NAMES, [TRAIN] * 1000 + [TEST] * 1000)
    assert (np.flatnonzero(codes == TEST) == np.arange(1000, 2000)).all() and 70 < (codes == VAL).sum() < 130


def test_given_splits_may_not_divide_a_group():
    with pytest.raises(JaxcapError, match="divide these groups: trip"):
        divided("ab", [TRAIN, TEST], ["trip", "Trip"])


def test_an_earlier_run_takes_the_place_of_the_hash():
    earlier = divided(NAMES[:1000], seed=1)
    history = {split: np.array(NAMES[:1000])[earlier == code] for code, split in enumerate(SPLITS)}
    assert list(divided(NAMES, history=history)) == [*earlier, *divided(NAMES[1000:])]


def test_what_was_trained_on_is_never_held_out():
    assert list(divided("abc", groups=["trip"] * 3, history={"test": "a", "train": "b"})) == [TRAIN] * 3


def test_spellings_of_splits():
    words = ["restval", " Training ", "DEV", "valid", "Test", "holdout", "spare"]
    assert [split_named(word) for word in words] == ["train", "train", "val", "val", "test", "test", None]


def test_a_text_that_many_groups_share_does_not_chain_them():
    groups = [f"user {n // 5}" for n in range(200)]
    texts = [str(n) if n % 5 else "thanks" for n in range(200)]
    codes, alone = divided(texts, groups=groups), divided(NAMES[:200], groups=groups)
    assert ((codes == alone) | (codes == UNUSED)).all() and set(codes[::5]) == {TEST, UNUSED}
    assert UNUSED not in codes[np.arange(200) % 5 > 0]


def test_a_name_with_two_words_for_splits():
    names = [
        "blood_test_train.csv",
        "train_test_split_test.csv",
        "train_val.csv",
        "newstest2014",
        "contest.csv",
    ]
    assert list(map(split_in, names)) == ["train", "test", "train", "test", None]


def grouped(rows):
    texts, groups = zip(*rows, strict=True)
    return Index(text_keys(texts, 0)[:, None], np.full(len(rows), OPEN, np.uint8), None, groups)


def remembered(index, code=TRAIN):
    history = History().extended(index, np.full(len(index.given), code, np.uint8))
    return History.from_arrays(history.to_arrays())


def test_a_history_knows_a_groups_new_examples_however_its_id_is_written():
    history = remembered(grouped([("a", "Ann"), ("b", "007"), ("thanks", "Ann")]))
    new = grouped([("c", "ANN"), ("d", "7.0"), ("thanks", "Bo"), ("e", "Bo"), ("a", None), ("f", None)])
    assert history.matches(new)["train"].rows.tolist() == [True, True, True, False, True, False]
    assert history.placements(new)["train"].tolist() == [True, True, False, False, True, False]


def test_the_spellings_of_an_id_in_one_table_are_one_group():
    codes = divided(NAMES[:200], groups=[f"{n // 2:03}" if n % 2 else str(n // 2) for n in range(200)])
    assert (codes[::2] == codes[1::2]).all() and len(set(codes)) == 3


def test_a_history_without_groups_learns_them_from_the_examples_that_it_knows():
    history = remembered(grouped([("a", None)]))
    new = grouped([("a", "Ann"), ("b", "Ann"), ("c", "Bo")])
    later = history.extended(new, np.full(3, TEST, np.uint8))
    assert history.matches(new)["train"].rows.tolist() == [True, True, False]
    assert later.matches(grouped([("d", "Ann"), ("e", "Bo")]))["train"].rows.tolist() == [True, False]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 30)), min_size=1), min_size=1, max_size=3)
)
def test_over_any_chain_of_updates_no_trained_group_is_held_out_and_each_division_can_be_repeated(tables):
    history, trained = History(), set()
    for table in tables:
        index = grouped([(str(text), str(group)) for text, group in table])
        codes = divide(index, 0, history.placements(index))
        history = history.extended(index, codes)
        trained |= {group for (_, group), code in zip(table, codes, strict=True) if code == TRAIN}
        assert not trained & {
            group for (_, group), code in zip(table, codes, strict=True) if code in (VAL, TEST)
        }
        assert (divide(index, 0, history.placements(index)) == codes).all()
