import jax
import jax.numpy as jnp
import numpy as np

from jaxcap.nn import noise

SEEDS = noise.draw_seeds(jax.random.key(0), jnp.arange(400))


def test_draws_are_uniform_and_uncorrelated():
    draws = np.asarray(noise.uniform(SEEDS, "a", (500,)))
    counts, _ = np.histogram(draws, 20, (0, 1))
    assert ((counts - 10_000) ** 2 / 10_000).sum() < 45  # chi-squared, at one in a thousand
    others = [noise.uniform(SEEDS, "b", (500,)), noise.uniform(noise.derive(SEEDS, 1), "a", (500,))]
    for other in [np.roll(draws, 1, 0), np.roll(draws, 1, 1), *others]:
        assert abs(np.corrcoef(draws.ravel(), np.ravel(other))[0, 1]) < 0.01


def test_dropout_keeps_the_mean_and_spares_quiet_rows():
    dropped = np.asarray(noise.dropout(jnp.ones((400, 200)), 0.3, SEEDS.at[0].set(noise.QUIET), "a"))
    assert (dropped[0] == 1).all()
    assert abs((dropped[1:] == 0).mean() - 0.3) < 0.01 and abs(dropped.mean() - 1) < 0.01


def test_a_seed_depends_on_the_position_and_not_on_the_batch():
    np.testing.assert_array_equal(noise.draw_seeds(jax.random.key(0), jnp.arange(7, 9)), SEEDS[7:9])
