"""The baseline computes what jaxcap does, from the same weights."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from jaxcap import models
from jaxcap.bench import workload
from jaxcap.bench.baseline.cider import Cider
from jaxcap.bench.harness import measure
from jaxcap.config import CrossEntropy, Decoding
from jaxcap.decoding.search import search
from jaxcap.nn.bound import BoundDecoder
from jaxcap.objectives.cross_entropy import cross_entropy
from jaxcap.tokens import END, PAD, START
from tests.support import random_model

torch = pytest.importorskip("torch")

from jaxcap.bench.baseline import att2in, tuned  # noqa: E402
from jaxcap.bench.baseline.beam import beam_search  # noqa: E402
from jaxcap.bench.baseline.cases import padded  # noqa: E402

SIZES = workload.Sizes(images=12, regions=3, channels=5, words=12, width=6, positions=10)
FEATURES = workload.features(SIZES).astype(np.float32)


@pytest.fixture(scope="module")
def twins():
    ours = random_model(
        models.Att2in(width=6, embedding_width=6, attention_width=6, dropout=0), 12, spread=1.0
    )
    p = jax.tree.map(np.array, ours.params)
    p["from_word"]["bias"][6:12] += 1  # the forget gate's
    p["to_words"]["bias"][[PAD, START]] = -1e9
    p["to_words"] = {name: value[..., :12] for name, value in p["to_words"].items()}
    p["to_keys"], p["to_query"] = p["attention"]["to_keys"], {"matrix": p["from_hidden"]["matrix"][:, 30:]}
    p["from_hidden"] = {"matrix": p["from_hidden"]["matrix"][:, :30]}
    p["scorer"] = {"matrix": p.pop("attention")["scorer"][:, None]}
    p["embedding"] = {"matrix": p["embedding"]["embedding"][:12].T * 6**0.5}
    theirs = att2in.Att2in(SIZES).eval()
    theirs.load_state_dict(
        {
            f"{layer}.{name.replace('matrix', 'weight')}": torch.tensor(value.T)
            for layer, values in p.items()
            for name, value in values.items()
        }
    )
    return ours, theirs


def test_the_loss_is_the_same(twins):
    ours, theirs = twins
    targets = padded(workload.captions(SIZES, SIZES.images))
    by_time = jnp.array(targets.numpy().T.reshape(-1, SIZES.images, 5))
    total, count = cross_entropy(CrossEntropy(), ours, FEATURES, by_time, jnp.ones(12, jnp.uint32), 0.0)[
        "loss"
    ]
    assert float(total / count) == pytest.approx(
        att2in.cross_entropy(theirs, torch.tensor(FEATURES), targets).item()
    )


@pytest.mark.parametrize("sort", [True, False])
def test_the_beams_are_the_same(twins, sort):
    ours, theirs = twins
    beams = search(
        ours.decode_step_fn(), *ours.encode(FEATURES), jnp.arange(12), Decoding(beam_size=5, max_length=10)
    )
    with torch.no_grad():
        scores, sentences = zip(*beam_search(theirs, torch.tensor(FEATURES), 5, 10, sort=sort), strict=True)
    assert [list(ids[ids != PAD]) for ids in np.asarray(beams.tokens[:, 0])] == list(sentences)
    assert len(set(map(len, sentences))) > 1
    np.testing.assert_allclose(beams.scores[:, 0], scores, atol=1e-4)


def test_the_tuned_side_has_the_same_loss_gradient_and_beams(twins):
    _, model = twins
    features, targets = torch.tensor(FEATURES), padded(workload.captions(SIZES, SIZES.images))
    by_time = targets.T.reshape(-1, SIZES.images, 5)
    losses = (
        att2in.cross_entropy(model, features, targets),
        tuned.cross_entropy(model, features, by_time, by_time.flatten().nonzero()[:, 0]),
    )
    torch.testing.assert_close(
        *((loss, torch.autograd.grad(loss, list(model.parameters()))) for loss in losses)
    )

    with torch.no_grad():
        scores, sentences = zip(*beam_search(model, features, 5, 10), strict=True)
        found, tokens = tuned.beam_search(model, features, 5, 10)
    assert [ids[ids != PAD].tolist() for ids in tokens] == list(sentences)
    np.testing.assert_allclose(found, scores, atol=1e-4)


def test_the_tuned_rollout_is_greedy_and_scores_its_samples_as_teacher_forcing_does(twins):
    _, model = twins
    features = torch.tensor(FEATURES)
    tokens, outputs = tuned.roll_out(model, features, 5, 10)
    greedy, _ = att2in.roll_out(model, features, 0, 10)
    assert (greedy == tokens[: greedy.shape[1], :, 0].T).all()
    samples = tokens[..., 1:]
    total = 60 * tuned.policy_loss(model, samples, outputs, torch.ones(12, 5))
    torch.testing.assert_close(
        total / (samples != PAD).sum(), att2in.cross_entropy(model, features, samples.flatten(1).T)
    )


def test_the_host_reward_is_the_official_cider():
    from pycocoevalcap.cider.cider import Cider as Official

    def as_text(ids):
        return " ".join(map(str, [*ids, END]))

    corpus = workload.captions(SIZES, SIZES.images)
    candidates = [own[0] for own in workload.rollouts(SIZES, corpus)]
    references = {image: list(map(as_text, own)) for image, own in enumerate(corpus)}
    _, expected = Official().compute_score(
        references, {i: [as_text(ids)] for i, ids in enumerate(candidates)}
    )
    actual = [Cider(corpus).score(image, [[*ids, END]])[0] for image, ids in enumerate(candidates)]
    np.testing.assert_allclose(actual, expected, atol=1e-9)


TINY = {"images": 2, "dataset_images": 8, "regions": 3, "channels": 5, "words": 20, "width": 8}


@pytest.mark.parametrize(
    "case",
    [
        "xe",
        "scst",
        "beam",
        "encoder",
        "loop",
        "reward",
        "translate",
        "translate_beam",
        *(pytest.param(case, marks=pytest.mark.slow) for case in ("han", "transformer", "transformer_beam")),
    ],
)
def test_each_case_runs_on_both_sides(case, tmp_path, monkeypatch):
    from jaxcap.bench import cases
    from jaxcap.bench.baseline import cases as baseline

    # This is a GPU's float32 variant, which --precision does not offer.
    monkeypatch.setattr(cases, "_precision", lambda variant: "tensorfloat32")
    sizes = workload.Sizes(**TINY)
    works = [getattr(side.Cases(sizes, tmp_path), case)("default") for side in (cases, baseline)]
    assert all(np.isfinite(work.seconds(1)) for work in works)
    assert np.isfinite(getattr(baseline.Cases(sizes, tmp_path), case)("tuned").seconds(1))
    np.testing.assert_allclose(*(work.facts.get("rewards", 0) for work in works), atol=1e-5)


@pytest.mark.parametrize("has_torch", [True, False])
@pytest.mark.slow
def test_a_row_has_the_documented_figures(has_torch, monkeypatch):
    if not has_torch:
        monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    (row,) = measure("xe", TINY, rounds=1)
    usual = row.get("baseline_bfloat16", row["baseline"])
    assert [row["ratio"], row["tuned_ratio"]] == [
        time and time / row["jaxcap"] for time in (usual, row["tuned"])
    ]
    assert bool(usual) == bool(row["tuned"]) == has_torch
    assert all(row[key] for key in ("case", "tokens_per_second", "peak_memory_bytes", "matrix_rate_share"))


def test_both_sides_sample_captions_of_about_cocos_length(tmp_path):
    from jaxcap.bench import cases
    from jaxcap.bench.baseline import cases as baseline
    from jaxcap.decoding.rollout import rollout, sampled
    from jaxcap.nn import noise
    from jaxcap.nn.bound import repeat_state

    sizes = workload.Sizes(images=40, regions=2, channels=5, words=300)
    side, features = cases.Cases(sizes, tmp_path), workload.features(sizes).astype(np.float32)
    model = side.captioner.bind(jax.device_put(side.weights()))
    seeds = noise.for_sentences(noise.draw_seeds(jax.random.key(0), jnp.arange(40)), 5)
    memory, state = model.encode(features)
    ours, *_ = rollout(model.decode_step_fn(seeds), memory, repeat_state(state, 5), sampled(seeds), 17)
    torch.manual_seed(0)
    with torch.no_grad():
        theirs, _ = att2in.roll_out(baseline.Cases(sizes, tmp_path)._model(""), torch.tensor(features), 5, 17)
    real = 1 + np.average(list(workload.COCO_LENGTHS), weights=list(workload.COCO_LENGTHS.values()))
    assert [np.count_nonzero(tokens) / 200 for tokens in (ours, theirs)] == pytest.approx([real] * 2, abs=0.6)


def test_the_translator_has_the_same_loss_and_beams():
    from jaxcap.bench.baseline import rnnsearch

    sizes, halves = workload.Sizes(words=12, width=6), ("encoder_width", "embedding_width", "attention_width")
    model = models.RNNsearch(width=6, dropout=0, source_vocabulary_size=12, **dict.fromkeys(halves, 3))
    ours, theirs = random_model(model, 12, (1,), spread=1.0), rnnsearch.RNNsearch(sizes).eval()
    p = jax.tree.map(np.array, ours.params)
    p["to_words"]["bias"][[PAD, START]] = -1e9
    layers = {name: p[name] for name in ("to_first_state", "to_maxout")} | {
        "to_keys": p["attention"]["to_keys"]
    }
    layers["to_words"] = {name: value[..., :12] for name, value in p["to_words"].items()}
    state = {
        f"{layer}.{n.replace('matrix', 'weight')}": v.T
        for layer, own in layers.items()
        for n, v in own.items()
    }
    state |= {
        f"{name}.weight": p[name]["embedding"][:12] * 3**0.5 for name in ("embedding", "source_embedding")
    }
    state["cell.weight_hh"], state["to_query.weight"] = np.split(p["from_hidden"]["matrix"].T, [18])
    state["cell.weight_ih"] = np.vstack([p["from_word"]["matrix"], p["from_context"]["matrix"]]).T
    state |= {
        "cell.bias_ih": p["from_word"]["bias"],
        "cell.bias_hh": np.zeros(18),
        "scorer.weight": p["attention"]["scorer"][None],
    }
    for way, suffix in (("forward", "l0"), ("backward", "l0_reverse")):
        own = (
            p[way]["from_input"]["matrix"].T,
            p[way]["from_input"]["bias"],
            p[way]["from_hidden"].T,
            np.zeros(9),
        )
        state |= {
            f"encoder.{n}_{suffix}": v
            for n, v in zip(("weight_ih", "bias_ih", "weight_hh", "bias_hh"), own, strict=True)
        }
    theirs.load_state_dict({name: torch.tensor(value) for name, value in state.items()})

    sources, targets = (
        padded([side]) for side in workload.pair_batches(workload.Sizes(words=12, dataset_images=16))[0]
    )
    tokens, by_time = jnp.array(sources.numpy()), jnp.array(targets.numpy().T[..., None])
    total, count = cross_entropy(CrossEntropy(), ours, tokens, by_time, jnp.ones(16, jnp.uint32), 0.0)["loss"]
    assert float(total / count) == pytest.approx(
        rnnsearch.cross_entropy(theirs, sources, targets, 0).item(), rel=1e-5
    )
    beams = search(
        ours.decode_step_fn(), *ours.encode(tokens), jnp.arange(16), Decoding(beam_size=5, max_length=10)
    )
    with torch.no_grad():
        scores, _ = zip(*beam_search(theirs, sources, 5, 10, sort=False), strict=True)
    np.testing.assert_allclose(beams.scores[:, 0], scores, atol=1e-4)


def test_the_transformer_has_the_same_loss_gradient_and_beams():
    from jaxcap.bench.baseline import transformer

    sizes = workload.Sizes(images=4, regions=3, channels=5, words=12, width=16, positions=10)
    model = models.Transformer(width=16, feedforward_width=64, **workload.TRANSFORMER | {"dropout": 0})
    ours, theirs = random_model(model, 12, spread=0.4), transformer.Transformer(sizes).eval()

    def as_theirs(params):
        named = flatten_dict(jax.tree.map(np.array, params), sep=".")
        state = {"embedding": named.pop("embedding.embedding")[:12], "word_bias": named.pop("word_bias")[:12]}
        for name, value in named.items():
            state[re.sub(r"matrix|scale", "weight", re.sub(r"coder_(\d)", r"coder.\1", name))] = value.T
        return {name: torch.tensor(value) for name, value in state.items()}

    theirs.load_state_dict(as_theirs(ours.params))
    theirs.word_bias.data[[PAD, START]] = -1e9
    features, targets = FEATURES[:4], padded(workload.captions(sizes, 4))

    def loss(params):
        by_time, bound = jnp.array(targets.numpy().T.reshape(-1, 4, 5)), BoundDecoder(ours.model, params)
        return jnp.divide(
            *cross_entropy(CrossEntropy(), bound, features, by_time, jnp.ones(4, jnp.uint32), 0.0)["loss"]
        )

    value, gradients = jax.jit(jax.value_and_grad(loss))(ours.params)
    expected = transformer.cross_entropy(
        theirs, torch.tensor(features), targets, targets.flatten().nonzero()[:, 0]
    )
    expected.backward()
    assert value == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        as_theirs(gradients), {name: p.grad for name, p in theirs.named_parameters()}, atol=1e-4, rtol=1e-3
    )
    settings = Decoding(beam_size=5, max_length=10)
    beams = search(ours.decode_step_fn(), *ours.encode(features, max_length=10), jnp.arange(4), settings)
    with torch.no_grad():
        scores, sentences = zip(*beam_search(theirs, torch.tensor(features), 5, 10), strict=True)
        tuned_scores, tokens = transformer.beam_search(theirs, torch.tensor(features), 5, 10)
    assert [list(ids[ids != PAD]) for ids in np.asarray(beams.tokens[:, 0])] == list(sentences)
    assert [ids[ids != PAD].tolist() for ids in tokens] == list(sentences)
    np.testing.assert_allclose([beams.scores[:, 0], tuned_scores], [scores] * 2, atol=1e-4)
