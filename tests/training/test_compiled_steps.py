"""What the compiled programs hold."""

import re

import jax
import numpy as np
import pytest

from jaxcap.bench.cases import Cases
from jaxcap.bench.workload import Sizes, features
from jaxcap.config import CrossEntropy, Decoding, Mixer, SelfCritical
from jaxcap.tasks.writing.searching import compiled_search
from tests.support import finish, start

SIZES = Sizes(images=4, regions=3, channels=5, words=20, width=8, positions=9)
OBJECTIVES = {"xe": CrossEntropy(), "scst": SelfCritical(), "mixer": Mixer(epochs_per_stage=1)}
COLLECTIVE = r" (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(-start)?\("


def traced(cases, name):
    if name == "beam":
        settings = Decoding(beam_size=3, max_length=SIZES.positions)
        captioner = cases.captioner("jaxcap")
        search = compiled_search((captioner.model,), SIZES.words, "bfloat16", settings, cases.devices, True)
        return search.trace([(cases.weights(), captioner.scaling)], ([features(SIZES)], np.arange(4)))
    stage, weights = cases.stage(OBJECTIVES[name], "jaxcap", 4)
    return stage.update.trace(stage.first_state(weights), stage.shared, stage.largest_batch(4))


@pytest.mark.parametrize("name", [*OBJECTIVES, "beam"])
def test_it_lowers_for_accelerators_with_no_callback_and_no_sort_of_words(name, tmp_path):
    program = traced(Cases(SIZES, tmp_path), name)
    assert "callback" not in str(program.jaxpr) and " sort[" not in str(program.jaxpr)
    for platform in ("tpu", "cuda"):
        text = program.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text and not re.search("callback|infeed|outfeed|stablehlo.send", text)


def check_collectives(folder):
    from jaxcap.training.devices import Devices

    cases = Cases(SIZES, folder)
    cases.devices = Devices()
    for name in ("xe", "scst", "beam"):
        inner, entry = traced(cases, name).lower().compile().as_text().split("\nENTRY ")
        assert " while(" in entry and not re.search(COLLECTIVE, inner)
        assert bool(re.search(COLLECTIVE, entry)) == (name != "beam")
    print(cases.devices)


def test_no_collective_sits_inside_a_loop(tmp_path):
    script = "import pathlib, sys; from tests.training import test_compiled_steps as t\n"
    script += "t.check_collectives(pathlib.Path(sys.argv[1]))"
    assert finish(start(tmp_path, program=("-c", script), devices=4)).out == "4 x cpu\n"


def test_mixers_stages_share_one_compilation(tmp_path):
    cases = Cases(SIZES, tmp_path)
    stage, weights = cases.stage(OBJECTIVES["mixer"], "jaxcap", 4)
    state, taught = cases.devices.replicate(stage.first_state(weights)), []
    for batch in stage.batches(0, 4):
        state, tallies = stage.update(state, stage.shared, batch)
        taught.append(jax.device_get(tallies["taught_tokens"][0]))
    assert taught[0] > taught[1] > taught[2] == 0 and stage.update._cache_size() == 1
