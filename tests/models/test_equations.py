"""Each model against its paper's equations, one sentence and one step at a time, in NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcap import models
from jaxcap.config import CrossEntropy
from jaxcap.decoding.rollout import forced, greedy, rollout
from jaxcap.nn import noise
from jaxcap.nn.bound import repeat_state
from jaxcap.nn.precision import use_precision
from jaxcap.objectives.cross_entropy import cross_entropy
from jaxcap.tokens import END, PAD, START
from tests.support import random_model

WORDS, WIDTH = 9, 6
SOURCE = np.random.default_rng(1).normal(size=(2, 3, 5)).astype(np.float32)
SENTENCES = [[[4, 5, 1, 8, END], [6, END]], [[7, 7, END], []]]
TARGETS = np.array([[ids + [PAD] * (5 - len(ids)) for ids in own] for own in SENTENCES]).transpose(2, 0, 1)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def dense(layer, x):
    return x @ layer["matrix"] + layer.get("bias", 0)


def embedded(p, token):
    return p["embedding"]["embedding"][token] * 2  # the root of its width


def attend(p, values, query):
    weights = softmax(np.tanh(dense(p["attention"]["to_keys"], values) + query) @ p["attention"]["scorer"])
    return weights @ values, weights


def advance(gates, cell):
    i, f, o, *candidates = gates.reshape(-1, WIDTH)
    candidate = np.tanh(candidates[0]) if len(candidates) == 1 else np.maximum(*candidates)
    cell = sigmoid(f + 1) * cell + sigmoid(i) * candidate
    return sigmoid(o) * np.tanh(cell), cell


def show_attend_tell(p, image, inputs):
    a = np.maximum(dense(p["to_annotations"], image), 0)
    h, c = np.tanh(dense(p["to_first_state"], a.mean(0))).reshape(2, -1)
    for token in inputs:
        gates, query = np.split(dense(p["from_hidden"], h), [4 * WIDTH])
        z, alpha = attend(p, a, query)
        z = z * sigmoid(dense(p["context_gate"], h))
        h, c = advance(gates + dense(p["from_word"], embedded(p, token)) + dense(p["from_context"], z), c)
        yield embedded(p, token) + dense(p["deep_output"], np.concatenate([h, z])), alpha


def att2(p, image, inputs):
    regions, h, c = np.maximum(dense(p["to_regions"], image), 0), np.zeros(WIDTH), np.zeros(WIDTH)
    for token in inputs:
        gates, query = np.split(dense(p["from_hidden"], h), [5 * WIDTH])
        z, alpha = attend(p, regions, query)
        gates = gates + dense(p["from_word"], embedded(p, token))
        feeds_all = "context_to_output" in p
        gates[0 if feeds_all else 3 * WIDTH :] += dense(p["from_context"], z)
        h, c = advance(gates, c)
        yield h + (dense(p["context_to_output"], z) if feeds_all else 0), alpha


def fc(p, image, inputs):
    h, c = advance(dense(p["from_input"], dense(p["to_embedding"], image.mean(0))), 0)
    for token in inputs:
        h, c = advance(dense(p["from_input"], embedded(p, token)) + dense(p["from_hidden"], h), c)
        yield h, None


SIZES = {"width": WIDTH, "embedding_width": 4, "dropout": 0.0}
CASES = {
    "ShowAttendTell": ({"annotation_width": 7, "attention_width": 3, "coverage": 0.7}, show_attend_tell),
    "Att2in": ({"attention_width": 3}, att2),
    "Att2all": ({"attention_width": 3}, att2),
    "FC": ({}, fc),
}


def bound(name, **changes):
    return random_model(getattr(models, name)(**SIZES | CASES[name][0] | changes), WORDS)


def papers_loss(name, params):
    total = 0
    for image, own in zip(SOURCE, SENTENCES, strict=True):
        for ids in filter(None, own):
            features, alphas = zip(*CASES[name][1](params, image, [START, *ids[:-1]]), strict=True)
            logits = dense(params["to_words"], np.array(features))[:, :WORDS]
            logits[:, [PAD, START]] = -np.inf
            total -= sum(np.log(softmax(row)[token]) for row, token in zip(logits, ids, strict=True))
            if name == "ShowAttendTell":
                total += 0.7 * ((1 - sum(alphas)) ** 2).sum()
    return total


def loss_and_gradient(model):
    def loss(params):
        seeds = jnp.array([5, 7], jnp.uint32)
        changed = dataclasses.replace(model, params=params)
        return cross_entropy(CrossEntropy(), changed, SOURCE, jnp.array(TARGETS), seeds, 0.0)["loss"]

    return jax.jit(jax.value_and_grad(loss, has_aux=True))(model.params)


@pytest.mark.parametrize("name", models.__all__)
def test_the_loss_and_every_weights_gradient_follow_the_equations(name):
    model = bound(name)
    (loss, count), gradients = loss_and_gradient(model)
    leaves, tree = jax.tree.flatten(jax.tree.map(lambda leaf: np.array(leaf, float), model.params))
    assert count == 10 and loss == pytest.approx(papers_loss(name, tree.unflatten(leaves)), rel=1e-5)
    for index, gradient in enumerate(jax.tree.leaves(gradients)):
        direction = 1e-6 * np.random.default_rng(index).normal(size=gradient.shape)
        above, below = (
            papers_loss(name, tree.unflatten([*leaves[:index], leaves[index] + way, *leaves[index + 1 :]]))
            for way in (direction, -direction)
        )
        assert (gradient * direction).sum() == pytest.approx((above - below) / 2, rel=1e-3, abs=1e-10)


@pytest.mark.parametrize("name", models.__all__)
def test_stepping_equals_teacher_forcing_under_the_same_dropout(name):
    model = bound(name, dropout=0.4)

    @jax.jit
    def scores(seeds):
        memory, state = model.encode(SOURCE)
        choose = forced(jnp.array(TARGETS), jnp.ones(TARGETS.shape, bool), greedy())
        _, stepped, _ = rollout(model.stepper(seeds), memory, repeat_state(state, 2), choose, 5)
        features = model.teacher_force(memory, state, jnp.array(TARGETS), seeds).features
        every = jax.nn.log_softmax(model.logits(features.reshape(20, -1)))
        taught = every[jnp.arange(20), TARGETS.ravel()].reshape(TARGETS.shape)
        return stepped, jnp.where(TARGETS == PAD, 0, taught).sum(0)

    stepped, taught = scores(noise.for_sentences(jnp.array([5, 7], jnp.uint32), 2))
    np.testing.assert_allclose(stepped, taught, rtol=1e-5)
    assert not np.allclose(stepped, scores(jnp.full((2, 2), noise.QUIET, jnp.uint32))[0])


def test_bfloat16_products_stay_close_to_float32():
    model = bound("ShowAttendTell")
    (exact, _), exact_gradients = loss_and_gradient(model)
    with use_precision("bfloat16"):
        (rough, _), gradients = loss_and_gradient(model)
    assert rough != exact and rough == pytest.approx(float(exact), rel=0.01)
    for ours, theirs in zip(jax.tree.leaves(gradients), jax.tree.leaves(exact_gradients), strict=True):
        assert ours.dtype == np.float32 and np.linalg.norm(ours - theirs) < 0.1 * np.linalg.norm(theirs)
