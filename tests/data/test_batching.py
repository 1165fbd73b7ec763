import itertools

import numpy as np
import pytest

from jaxcap.data.batching import EMPTY, Plan, bucket_bounds


@pytest.mark.parametrize("rows", [1, 11, 9000])
def test_each_epoch_holds_every_row_once_in_a_few_shapes(rows):
    lengths = np.random.default_rng(rows).integers(2, 60, rows)
    plan = Plan(lengths, 8, seed=0)
    epochs = [
        [plan.batch(epoch * plan.steps_per_epoch + n) for n in range(plan.steps_per_epoch)]
        for epoch in (0, 1)
    ]
    for batches in epochs:
        seen = np.concatenate([chosen for chosen, _ in batches])
        assert sorted(seen[seen != EMPTY]) == list(range(rows))
        assert all(lengths[chosen[chosen != EMPTY]].max() <= length for chosen, length in batches)
    assert len({length for batches in epochs for _, length in batches}) <= 4
    assert rows == 1 or list(epochs[0][0][0]) != list(epochs[1][0][0])


@pytest.mark.parametrize("seed", range(10))
def test_bucket_bounds_leave_the_least_padding(seed):
    lengths = np.random.default_rng(seed).integers(1, 12, 40)

    def padded(bounds):
        return np.array(bounds)[np.searchsorted(bounds, lengths)].sum()

    options = [(*inner, lengths.max()) for inner in itertools.combinations(range(lengths.max()), 2)]
    assert padded(bucket_bounds(lengths, 3)) == min(map(padded, options))
