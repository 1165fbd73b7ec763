"""jaxcap's side of the translation cases."""

import jax
import numpy as np

from jaxcap.bench import workload
from jaxcap.bench.workload import Sizes, Work, spelt, stopwatch
from jaxcap.config import Config, CrossEntropy, Decoding, Training
from jaxcap.data.parallel.lines import Pair
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.models import RNNsearch
from jaxcap.nn.linear import Params
from jaxcap.tasks.translation.batches import TrainingPairs
from jaxcap.tasks.translation.translating import translate
from jaxcap.tasks.translation.translator import SOURCE_SHAPE, Translator
from jaxcap.tasks.writing.stages import build_stages
from jaxcap.tokens import END
from jaxcap.training.devices import Devices
from jaxcap.training.stage import Stage


def translator(sizes: Sizes, vocabulary: Vocabulary, precision: str) -> Translator:
    halves = dict.fromkeys(("encoder_width", "embedding_width", "attention_width"), sizes.width // 2)
    model = RNNsearch(width=sizes.width, dropout=0.3, **halves)  # type: ignore[arg-type]
    return Translator(model, vocabulary, {}, "en", precision, vocabulary)


def stage(writer: Translator, sizes: Sizes, devices: Devices) -> tuple[Stage, Params]:
    pairs = (Pair(0, spelt(source), spelt(target)) for source, target in workload.pairs(sizes))
    config = Config(
        model=writer.model,
        objective=CrossEntropy(label_smoothing=workload.SMOOTHING),
        train=Training(batch_size=sizes.images, learning_rate=workload.LEARNING_RATE),
    )
    (only,) = build_stages(config, writer, TrainingPairs(pairs, writer, Training.max_length, devices), None)
    return only, writer.first_weights(0, SOURCE_SHAPE)


def beam(writer: Translator, sizes: Sizes, devices: Devices) -> Work:
    """From text to text, as `predict` does it."""
    weights = jax.tree.map(np.array, writer.first_weights(0, SOURCE_SHAPE))
    weights["to_words"]["bias"][END] = workload.NEVER
    members, sentences = [(writer, devices.replicate(weights))], list(map(spelt, workload.sources(sizes)))
    settings = Decoding(beam_size=sizes.sentences, max_length=sizes.positions)
    step = stopwatch(lambda: list(translate(members, sentences, settings, devices, lines=None)), len)
    facts = {"tokens": sizes.images * sizes.positions}
    return Work(workload.shared_among(step, workload.BEAM_BATCHES), facts)
