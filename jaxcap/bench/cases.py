"""jaxcap's side of each case: the functions that `train` and `predict` call, on one device."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Generator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image

from jaxcap.bench import documents, translation, workload
from jaxcap.bench.workload import LOOP_STEPS, Sizes, Work, att2in_flops, spelt, stopwatch
from jaxcap.config import Config, CrossEntropy, Decoding, SelfCritical, Training
from jaxcap.data.batching import Ragged
from jaxcap.data.captions import CaptionedImage
from jaxcap.data.documents.lanes import PackedDocuments
from jaxcap.data.feature_store import FeatureStore
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.files import remove
from jaxcap.models import HAN, Att2in
from jaxcap.nn.encoders import Encoder, resnet
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import multiply, operand, resolve_precision, use_precision
from jaxcap.objectives.rewards import build_reward
from jaxcap.tasks.captioning.batches import TrainingSet
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tasks.classification.classifier import Classifier
from jaxcap.tasks.classification.stage import DocumentBatches, build_stage
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.writing.searching import compiled_search
from jaxcap.tasks.writing.stages import build_stages
from jaxcap.tasks.writing.writer import Writer
from jaxcap.tokens import END, RESERVED
from jaxcap.training.devices import Devices
from jaxcap.training.loop import Loop
from jaxcap.training.runtime import prepare_process
from jaxcap.training.stage import Stage


class Cases:
    """A variant is `jaxcap`, `jaxcap_float32` or, for the loop, `bare_step`."""

    def __init__(self, sizes: Sizes, folder: Path) -> None:
        self.sizes, self.folder = sizes, folder
        self.devices = Devices(jax.local_devices()[:1])

    @staticmethod
    def start() -> dict[str, Any]:
        prepare_process()
        jax.config.update(
            "jax_enable_compilation_cache", False
        )  # or there would be no compile time to report
        device = jax.local_devices()[0]
        return {
            "platform": device.platform,
            "device": device.device_kind,
            "precision": resolve_precision("auto"),
        }

    def device_peak_bytes(self) -> int | None:
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")

    def matrix_rate(self, variant: str) -> Work:
        side = 4 * self.sizes.width if self.devices.are_cpus else 8192
        with use_precision(_precision(variant)):
            matrix = operand(jax.random.normal(jax.random.key(0), (side, side)))
            square = jax.jit(multiply).lower(matrix, matrix).compile()
        return Work(stopwatch(lambda: square(matrix, matrix), jax.block_until_ready), {"flops": 2 * side**3})

    def xe(self, variant: str) -> Work:
        stage, weights = self.stage(CrossEntropy(), variant, self.sizes.images)
        return self._steps(stage, weights, 1)._replace(facts=self._taught(self.sizes.images))

    def scst(self, variant: str) -> Work:
        sizes, count = self.sizes, self.sizes.sentences
        stage, weights = self.stage(SelfCritical(samples=count), variant, sizes.dataset_images)
        tokens = self._taught(sizes.dataset_images)["tokens"]
        flops = att2in_flops(sizes, trained=count, decoded=count + 1, scored_tokens=tokens)
        return self._steps(stage, weights, 1)._replace(facts={"tokens": tokens, "flops": flops})

    def beam(self, variant: str) -> Work:
        sizes, captioner = self.sizes, self.captioner(variant)
        settings = Decoding(beam_size=sizes.sentences, max_length=sizes.positions)
        search = compiled_search(
            (captioner.model,), sizes.words, captioner.precision, settings, self.devices, False
        )
        shared = self.devices.replicate([(self.weights(ends=False), captioner.scaling)])
        batch = self.devices.split(([workload.features(sizes)], np.arange(sizes.images, dtype=np.int32)))
        facts = {
            "tokens": sizes.images * sizes.positions,
            "flops": att2in_flops(sizes, decoded=sizes.sentences),
        }
        return Work(stopwatch(lambda: jax.device_get(search(shared, batch)), jax.block_until_ready), facts)

    def translate(self, variant: str) -> Work:
        writer = translation.translator(self.sizes, self.vocabulary, _precision(variant))
        steps = self._steps(*translation.stage(writer, self.sizes, self.devices), workload.PAIR_BATCHES)
        tokens = sum(len(ids) + 1 for _, targets in workload.pair_batches(self.sizes) for ids in targets)
        return Work(
            lambda _: steps.seconds(workload.PAIR_BATCHES), {"tokens": tokens / workload.PAIR_BATCHES}
        )

    def translate_beam(self, variant: str) -> Work:
        writer = translation.translator(self.sizes, self.vocabulary, _precision(variant))
        return translation.beam(writer, self.sizes, self.devices)

    def han(self, variant: str) -> Work:
        sizes, (every, classes) = self.sizes, documents.documents(self.sizes)
        config = Config(
            model=HAN(**documents.MODEL),  # type: ignore[arg-type]
            precision=_precision(variant),  # type: ignore[arg-type]
            train=Training(batch_size=sizes.images, learning_rate=workload.LEARNING_RATE),
        )
        names = tuple(map(str, range(documents.CLASSES)))
        classifier = Classifier(config.model, self.vocabulary, {}, "en", config.precision, names)
        batches = DocumentBatches(PackedDocuments(every, sizes.words), classes, config, self.devices)
        steps = self._steps(
            build_stage(config, classifier, batches, None), classifier.first_weights(0), documents.BATCHES
        )
        tokens = sum(len(words) for own, _ in documents.batches(sizes) for each in own for words in each)
        return Work(lambda _: steps.seconds(documents.BATCHES), {"tokens": tokens / documents.BATCHES})

    def encoder(self, variant: str) -> Work:
        module, pixels = resnet.ResNet((3, 4, 6, 3), bottleneck=True), workload.pixels(self.sizes)
        shapes, random = jax.eval_shape(module.init, jax.random.key(0), pixels[:1]), np.random.default_rng(0)
        params = jax.tree.map(
            lambda leaf: random.normal(0, 0.02, leaf.shape).astype(np.float32), shapes["params"]
        )
        extractor = FeatureExtractor(Encoder(module, params), devices=self.devices)
        photographs = [PIL.Image.fromarray(image) for image in pixels]
        step = stopwatch(lambda: list(extractor.extract(photographs)), len)
        return Work(step, {"flops": len(pixels) * workload.RESNET50_FLOPS})

    def loop(self, variant: str) -> Work:
        steps = LOOP_STEPS * (1 if self.devices.are_cpus else 20)
        stage, weights = self._loop_stage(_precision(variant), steps)
        facts = self._taught(self.sizes.dataset_images)
        if variant == "bare_step":
            bare = self._steps(stage, weights, LOOP_STEPS)
            return Work(lambda _: bare.seconds(steps), facts)

        def seconds(_: int) -> float:
            times = []

            def batches(start: int, stop: int) -> Generator[Any, None, None]:
                try:
                    for batch in stage.batches(start, stop):
                        times.append(time.perf_counter())
                        yield batch
                finally:
                    times.append(time.perf_counter())

            loop = Loop(Path(mkdtemp(dir=self.folder)), self.devices, on_commit=lambda: None)
            loop.run([dataclasses.replace(stage, batches=batches)], weights)
            remove(loop.folder)
            # A round ends in a checkpoint, which counts as often as a real run would write one.
            return (times[-1] - times[0]) / steps + loop.seconds["checkpoints"] / Training().checkpoint_every

        return Work(seconds, facts)

    def reward(self, variant: str) -> Work:
        corpus = workload.captions(self.sizes, self.sizes.dataset_images)
        start = time.perf_counter()
        reward = self.devices.replicate(build_reward("cider", corpus))
        facts = {"table_seconds": time.perf_counter() - start}
        facts["table_bytes"] = sum(leaf.nbytes for leaf in jax.tree.leaves(reward))
        batch = self._padded(workload.trials(self.sizes, corpus)), self._padded(corpus[: self.sizes.images])
        score = jax.jit(lambda reward, *batch: jax.vmap(reward)(*batch))
        facts["rewards"] = jax.device_get(score(reward, *batch)).tolist()
        return Work(stopwatch(lambda: score(reward, *batch), jax.block_until_ready), facts)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        words = [spelt(range(RESERVED, self.sizes.words))]
        return Vocabulary.build(words, kind="word", min_count=1, size=self.sizes.words)

    def captioner(self, variant: str) -> Writer:
        sizes = self.sizes
        model = Att2in(width=sizes.width, embedding_width=sizes.width, attention_width=sizes.width)
        scaling = {"mean": np.zeros(sizes.channels, np.float32), "scale": np.ones(sizes.channels, np.float32)}
        return Writer(model, self.vocabulary, scaling, "en", _precision(variant))

    def weights(self, *, ends: bool = True) -> Params:
        shape = (self.sizes.regions, self.sizes.channels)
        weights = jax.tree.map(np.array, self.captioner("jaxcap").first_weights(0, shape))
        into_gates = [weights[name]["matrix"] for name in ("from_word", "from_hidden", "from_context")]
        last = weights["to_words"]
        workload.imitate_captions(
            into_gates, weights["from_word"]["bias"], last["matrix"], last["bias"], ends=ends
        )
        return weights

    def stage(
        self, objective: CrossEntropy | SelfCritical, variant: str, images: int, steps: int | None = None
    ) -> tuple[Stage, Params]:
        sizes, captioner = self.sizes, self.captioner(variant)
        corpus, store = workload.captions(sizes, images), FeatureStore(self.folder / "features")
        names = [str(number) for number in range(images)]
        rows = zip(names, itertools.cycle(workload.features(sizes)))
        store.add((name, row) for name, row in rows if name not in store)
        described = [
            CaptionedImage(n, Path(n), tuple(map(spelt, c))) for n, c in zip(names, corpus, strict=True)
        ]
        sentences = [text for image in described for text in image.captions]
        data = TrainingSet(Split(described, names, store), sentences, captioner.vocabulary, self.devices)
        config = Config(
            model=captioner.model,
            objective=objective,
            train=Training(batch_size=sizes.images, steps=steps, learning_rate=workload.LEARNING_RATE),
            decode=Decoding(max_length=sizes.positions),
        )
        return build_stages(config, captioner, data, None)[-1], self.weights()

    @functools.cache  # noqa: B019 (the loop and its bare step share one compilation)
    def _loop_stage(self, precision: str, steps: int) -> tuple[Stage, Params]:
        stage, weights = self.stage(CrossEntropy(), f"jaxcap_{precision}", self.sizes.dataset_images, steps)
        # A row of the log waits for the device, so the last steps are timed to their end.
        settings = dataclasses.replace(stage.settings, log_every=min(steps, 4 * LOOP_STEPS))
        return dataclasses.replace(stage, settings=settings), weights

    def _steps(self, stage: Stage, weights: Params, distinct: int) -> Work:
        """The compiled step, over batches that are on the device already."""
        state = self.devices.replicate(stage.first_state(weights))
        batches = itertools.cycle(list(stage.batches(0, distinct)))

        def step() -> Any:
            nonlocal state
            state, _ = stage.update(state, stage.shared, next(batches))
            return state

        return Work(stopwatch(step, jax.block_until_ready))

    def _taught(self, images: int) -> dict[str, Any]:
        sizes = self.sizes
        total = sum(len(ids) + 1 for image in workload.captions(sizes, images) for ids in image)
        tokens = total * sizes.images / images
        return {"tokens": tokens, "flops": att2in_flops(sizes, trained=sizes.sentences, scored_tokens=tokens)}

    def _padded(self, images: list[list[list[int]]]) -> jax.Array:
        rows = Ragged([[*ids, END] for image in images for ids in image])
        indices = np.arange(len(images) * len(images[0])).reshape(len(images), -1)
        return jnp.asarray(rows.padded(indices, self.sizes.positions))


def _precision(variant: str) -> str:
    return "float32" if variant.endswith("float32") else resolve_precision("auto")
