"""The public functions, with token ids unlike jaxcap's, against brute force, pycocoevalcap and Optax."""

import collections
import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from jaxcap import JaxcapError
from jaxcap import functional as F
from tests.support import ROOT, finish, start

SIZE, LENGTH = 5, 3
TABLES = np.random.default_rng(0).normal(0, 1.5, (4, LENGTH, SIZE + 1, SIZE)).astype(np.float32)
"""The logits of each source, given the position and the previous token."""
any_ids = pytest.mark.parametrize(
    "ids",
    [
        F.TokenIds(pad=4, start=4, end=4),
        F.TokenIds(pad=-1, start=SIZE, end=0),
        F.TokenIds(pad=3, start=0, end=2, banned=(1,)),
    ],
    ids=["all one", "without logits", "permuted"],
)


def step_fn(memory, state, previous, position):
    return state, jnp.take_along_axis(memory[:, position], previous[..., None], 1)


def words(ids):
    return sorted(set(range(SIZE)) - {ids.pad, ids.start, ids.end, *ids.banned})


def ended_sentences(ids):
    return [(*body, ids.end) for n in range(LENGTH) for body in itertools.product(words(ids), repeat=n)]


def padded(sentence, ids, length=LENGTH):
    return [*sentence, *[ids.pad] * (length - len(sentence))]


def log_probability(table, sentence, ids, allowed=slice(None)):
    rows = [table[time, previous] for time, previous in enumerate((ids.start, *sentence[:-1]))]
    return sum(
        row[token] - np.logaddexp.reduce(row[allowed]) for row, token in zip(rows, sentence, strict=True)
    )


@any_ids
def test_a_wide_beam_equals_brute_force(ids):
    options = {"max_length": LENGTH, "beam_size": 100, "n_best": 3}
    found = jax.jit(lambda ids: F.beam_search(step_fn, TABLES, jnp.zeros(4), ids, **options))(ids)
    for table, tokens, scores in zip(TABLES, *found, strict=True):
        best = sorted(ended_sentences(ids), key=lambda s: -log_probability(table, s, ids))[:3]
        assert tokens.tolist() == [padded(sentence, ids) for sentence in best]
        np.testing.assert_allclose(scores, [log_probability(table, s, ids) for s in best], atol=1e-5)


@any_ids
def test_greedy_decoding_takes_the_likeliest_allowed_token(ids):
    found = jax.jit(lambda memory: F.greedy_decode(step_fn, memory, jnp.zeros(4), ids, max_length=LENGTH))(
        TABLES
    )
    for table, (tokens,) in zip(TABLES, found.tokens.tolist(), strict=True):
        sentence = []
        while len(sentence) < LENGTH and ids.end not in sentence:
            logits = table[len(sentence), [ids.start, *sentence][-1]]
            sentence.append(max([*words(ids), ids.end], key=logits.__getitem__))
        assert tokens == padded(sentence, ids)


@any_ids
def test_samples_follow_the_model_at_their_temperature(ids):
    options = {"max_length": LENGTH, "samples": 20_000, "temperature": 2}
    found = jax.jit(lambda key: F.sample(key, step_fn, jnp.array(TABLES[:1]), jnp.zeros(1), ids, **options))(
        jax.random.key(0)
    )
    counts = collections.Counter(map(tuple, found.tokens[0].tolist()))
    for sentence in ended_sentences(ids):
        expected = 20_000 * np.exp(log_probability(TABLES[0] / 2, sentence, ids, [*words(ids), ids.end]))
        assert abs(counts[tuple(padded(sentence, ids))] - expected) < 4 * expected**0.5 + 2


@any_ids
def test_the_rewards_are_pycocoevalcaps(ids):
    draw = np.random.default_rng(0)

    def sentence():
        return [*draw.choice([*words(ids), 7, 8], draw.integers(1, 8)).tolist(), ids.end]

    corpus = [[sentence() for _ in range(count)] for count in (1, 3, 2) * 3]
    outputs = [[image[0] if number % 3 == 0 else sentence()] for number, image in enumerate(corpus)]
    references, candidates = (
        np.array([[padded(s, ids, 9) for s in [*image, [], []][:rows]] for image in side])
        for side, rows in ((corpus, 3), (outputs, 1))
    )
    texts = [
        {n: [" ".join(map(str, s)) for s in image] for n, image in enumerate(side)}
        for side in (corpus, outputs)
    ]
    arguments = candidates, references, ids
    for ours, official in [
        (
            jax.jit(F.cider_d)(*arguments, F.document_frequencies(references, ids)),
            Cider().compute_score(*texts)[1],
        ),
        (jax.jit(F.bleu)(*arguments), Bleu(4).compute_score(*texts, verbose=0)[1][3]),
        (jax.jit(F.rouge_l)(*arguments), Rouge().compute_score(*texts)[1]),
    ]:
        np.testing.assert_allclose(ours[:, 0], official, atol=1e-5)


@any_ids
def test_the_losses_and_their_gradients_are_those_of_optax(ids):
    word, draw = words(ids)[0], np.random.default_rng(0)
    sentences = [[[ids.end], [word, ids.end]], [[word] * 3, [word, word, ids.end]]]
    tokens = np.array([[padded(s, ids) for s in pair] for pair in sentences])
    mask = np.arange(LENGTH) < np.array([[1, 2], [3, 3]])[..., None]
    logits = draw.normal(size=(2, 2, LENGTH, SIZE))
    rewards = draw.normal(size=(2, 2))
    greedy = draw.normal(size=2)
    labels, allowed = jax.nn.one_hot(tokens, SIZE), np.isin(np.arange(SIZE), [*words(ids), ids.end])

    def ours(logits):
        return jnp.stack(
            [
                F.cross_entropy_loss(logits, tokens, ids, label_smoothing=0.1),
                F.scst_loss(logits, tokens, rewards, ids, temperature=0.5),
                F.scst_loss(logits, tokens, rewards, ids, temperature=0.5, baseline=greedy),
            ]
        )

    def plain(logits):
        smoothed = optax.softmax_cross_entropy(logits, optax.smooth_labels(labels, 0.1))
        nll = (mask * optax.softmax_cross_entropy(jnp.where(allowed, logits / 0.5, -1e9), labels)).sum(-1)
        policy = [((rewards - baseline) * nll).mean() for baseline in (rewards[:, ::-1], greedy[:, None])]
        return jnp.stack([smoothed.mean(where=mask), *policy])

    for transform in (lambda f: f, jax.jacrev):
        np.testing.assert_allclose(*(jax.jit(transform(f))(logits) for f in (ours, plain)), atol=1e-5)


def test_what_would_be_nan_or_always_zero_is_refused():
    ids, tokens = F.JAXCAP_IDS, jnp.full((1, 1, 2), 4)
    with pytest.raises(JaxcapError, match="baseline"):
        F.scst_loss(jnp.zeros((1, 1, 2, 5)), tokens, jnp.ones((1, 1)), ids)
    with pytest.raises(JaxcapError, match="fewer than 2"):
        F.document_frequencies(tokens, ids)
    with pytest.raises(JaxcapError, match="end token is 9"):
        F.greedy_decode(
            step_fn, jnp.array(TABLES), jnp.zeros(4), F.TokenIds(pad=0, start=0, end=9), max_length=2
        )


def test_the_pages_examples_run_and_the_reward_rises():
    scst, modules, *_ = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    assert len(scst.splitlines()) < 60
    exec(scst, names := {"__name__": __name__})
    assert names["history"][0] < 1 and names["history"][-1] > 3
    exec(modules, names := {})
    assert np.isfinite(names["loss"]) and names["beams"].tokens.shape == (2, 1, 6)


def test_importing_changes_nothing_in_the_process():
    script = """
import logging, os, jax
def snapshot():
    return dict(os.environ), dict(jax.config.values), logging.getLogger().handlers[:]
before = snapshot()
import jaxcap
jaxcap.functional, jaxcap.check_decoder, jaxcap.models
assert snapshot() == before
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
"""
    finish(start(program=("-c", script)))
