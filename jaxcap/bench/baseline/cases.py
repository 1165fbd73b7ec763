"""PyTorch's side of each case."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from jaxcap.bench import documents, workload
from jaxcap.bench.baseline import han, rnnsearch, transformer, tuned
from jaxcap.bench.baseline.att2in import Att2in, cross_entropy, roll_out
from jaxcap.bench.baseline.beam import beam_search
from jaxcap.bench.baseline.cider import Cider
from jaxcap.bench.baseline.gpu import cuda_graph, fused
from jaxcap.bench.baseline.resnet import fold_batch_norms, resnet
from jaxcap.bench.workload import LOOP_STEPS, Sizes, Work, stopwatch
from jaxcap.tokens import END, PAD


class Cases:
    """A variant is `baseline` or `tuned`, perhaps with a suffix: `_bfloat16`, `_compiled` or `_top_k`."""

    def __init__(self, sizes: Sizes, folder: Path) -> None:
        self.sizes, self.folder = sizes, folder
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.features = torch.from_numpy(workload.features(sizes)).float().to(self.device)

    @staticmethod
    def start() -> dict[str, Any]:
        torch.manual_seed(0)
        torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")  # TF32
        torch.backends.cudnn.benchmark = True
        return {"platform": "gpu" if torch.cuda.is_available() else "cpu"}

    def device_peak_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self.device == "cuda" else None

    def xe(self, variant: str) -> Work:
        model = self._model(variant)
        targets = padded(workload.captions(self.sizes, self.sizes.images))
        batch = [part.to(self.device) for part in self._targets(variant, targets)]
        loss: Any = tuned.cross_entropy if "tuned" in variant else cross_entropy
        return self._training(model, variant, lambda: loss(model, self.features, *batch), is_static=True)

    def scst(self, variant: str) -> Work:
        sizes, model = self.sizes, self._model(variant)
        cider = Cider(workload.captions(sizes, sizes.dataset_images))

        def advantages(sentences: Int[Tensor, "images greedy_and_samples time"]) -> Tensor:
            scores = [
                cider.score(image, [[token for token in ids if token != PAD] for ids in rollouts])
                for image, rollouts in enumerate(sentences.tolist())
            ]
            rewards = torch.tensor(scores, device=self.device)
            return rewards[:, 1:] - rewards[:, :1]

        def usual_loss() -> Float[Tensor, ""]:
            with torch.no_grad():
                greedy, _ = roll_out(model.eval(), self.features, 0, sizes.positions)
            torch.clear_autocast_cache()  # it now holds weights that have no gradient
            samples, likelihoods = roll_out(model.train(), self.features, sizes.sentences, sizes.positions)
            sentences = [
                torch.nn.functional.pad(ids, (0, sizes.positions - ids.shape[1])).view(
                    sizes.images, -1, sizes.positions
                )
                for ids in (greedy, samples)
            ]
            return -(advantages(torch.cat(sentences, 1)).flatten() * likelihoods.sum(1)).mean()

        def tuned_loss() -> Float[Tensor, ""]:
            tokens, outputs = tuned.roll_out(model, self.features, sizes.sentences, sizes.positions)
            return tuned.policy_loss(model, tokens[..., 1:], outputs, advantages(tokens.permute(1, 2, 0)))

        return self._training(model, variant, tuned_loss if "tuned" in variant else usual_loss)

    def beam(self, variant: str) -> Work:
        sizes, model, sort = self.sizes, self._model(variant, ends=False).eval(), variant != "baseline_top_k"
        arguments = model, self.features, sizes.sentences, sizes.positions
        if "tuned" in variant:
            return self._static_search(variant, lambda: tuned.beam_search(*arguments)[1])
        return self._inference(variant, lambda: beam_search(*arguments, sort=sort))

    def transformer(self, variant: str) -> Work:
        model = transformer.Transformer(self.sizes).to(self.device)
        targets = padded(workload.captions(self.sizes, self.sizes.images)).to(self.device)
        batch = self.features, targets, targets.flatten().nonzero()[:, 0]
        loss = fused(transformer.cross_entropy) if "tuned" in variant else transformer.cross_entropy
        return self._training(model, variant, lambda: loss(model, *batch), is_static=True)

    def transformer_beam(self, variant: str) -> Work:
        sizes, model = self.sizes, transformer.Transformer(self.sizes).to(self.device).eval()
        model.word_bias.data[END] = workload.NEVER
        arguments = model, self.features, sizes.sentences, sizes.positions
        if "tuned" not in variant:
            return self._inference(variant, lambda: beam_search(*arguments, sort=False))
        if "bfloat16" in variant:  # a compiled layer would round its weights again for each word
            for linear in model.modules():
                if isinstance(linear, torch.nn.Linear):
                    linear.bfloat16()
        for layer in (*model.encoder, *model.decoder):
            layer.forward = fused(layer.forward)
        return self._static_search(variant, lambda: transformer.beam_search(*arguments)[1])

    def translate(self, variant: str) -> Work:
        model, batches = self._translator(variant), workload.pair_batches(self.sizes)
        sides = itertools.cycle(
            [
                (padded([sources]).to(self.device), padded([targets]).to(self.device))
                for sources, targets in batches
            ]
        )
        work = self._training(model, variant, lambda: rnnsearch.cross_entropy(model, *next(sides)))
        return Work(lambda _: work.seconds(len(batches)))

    def translate_beam(self, variant: str) -> Work:
        sizes, model = self.sizes, self._translator(variant).eval()
        model.to_words.bias.data[END] = workload.NEVER
        sources = sorted(workload.sources(sizes), key=len)
        batches = [
            padded([sources[start : start + sizes.images]]).to(self.device)
            for start in range(0, len(sources), sizes.images)
        ]
        work = self._inference(
            variant,
            lambda: [
                beam_search(model, batch, sizes.sentences, sizes.positions, sort=False) for batch in batches
            ],
        )
        return Work(workload.shared_among(work.seconds, len(batches)))

    def han(self, variant: str) -> Work:
        model = han.HAN(self.sizes.words, documents.CLASSES, **documents.MODEL).to(self.device)  # type: ignore[arg-type]
        batches = itertools.cycle(
            [han.packed(*batch, self.device) for batch in documents.batches(self.sizes)]
        )
        work = self._training(model, variant, lambda: model(next(batches)))
        return Work(lambda _: work.seconds(documents.BATCHES))

    def encoder(self, variant: str) -> Work:
        model = resnet((3, 4, 6, 3), bottleneck=True).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if variant == "baseline_compiled":
            model.compile()
        if "tuned" in variant:
            fold_batch_norms(model)
        pixels = torch.from_numpy(workload.pixels(self.sizes)).permute(0, 3, 1, 2)
        # A few images at a time stay in a CPU's cache.
        parts = pixels.split(4) if "tuned" in variant and self.device == "cpu" else [pixels]
        return self._inference(
            variant,
            lambda: [model((part.to(self.device) / 255 - 0.45) / 0.225).half().cpu() for part in parts],
        )

    def loop(self, variant: str) -> Work:
        sizes, model = self.sizes, self._model(variant)
        corpus, file = workload.captions(sizes, sizes.dataset_images), self.folder / "features.npy"
        if not file.exists():
            stored = np.lib.format.open_memmap(
                file, "w+", np.float16, (len(corpus), *self.features.shape[1:])
            )
            for row, features in zip(stored, itertools.cycle(workload.features(sizes))):
                row[:] = features
        stored = np.load(file, mmap_mode="r")

        def collate(images: list[int]) -> tuple[Tensor, ...]:
            return torch.from_numpy(stored[images]), *self._targets(
                variant, padded([corpus[i] for i in images])
            )

        def epochs() -> Iterator[tuple[Tensor, ...]]:
            on_gpu = self.device == "cuda"
            loader: Any = torch.utils.data.DataLoader(
                range(len(corpus)),  # type: ignore[arg-type]
                sizes.images,
                shuffle=True,
                collate_fn=collate,
                num_workers=4 * on_gpu,
                persistent_workers=on_gpu,
                pin_memory=on_gpu,
            )
            while True:
                yield from loader

        batches = epochs()

        def loss() -> Float[Tensor, ""]:
            features, *targets = (part.to(self.device, non_blocking=True) for part in next(batches))
            of_batch: Any = tuned.cross_entropy if "tuned" in variant else cross_entropy
            return of_batch(model, features.float(), *targets)

        work = self._training(model, variant, loss)
        return Work(lambda steps: work.seconds(max(steps, LOOP_STEPS // 2)))

    def reward(self, variant: str) -> Work:
        corpus = workload.captions(self.sizes, self.sizes.dataset_images)
        cider, rollouts = Cider(corpus), workload.rollouts(self.sizes, corpus)

        def score() -> list[list[float]]:
            return [
                cider.score(image, [[*ids, END] for ids in sentences])
                for image, sentences in enumerate(rollouts)
            ]

        return Work(stopwatch(score, len), {"rewards": score()})

    def _targets(self, variant: str, targets: Int[Tensor, "rows time"]) -> tuple[Tensor, ...]:
        """Returns what the variant's `cross_entropy` takes after the features."""
        by_time = targets.T.reshape(targets.shape[1], -1, self.sizes.sentences)
        return (by_time, by_time.flatten().nonzero()[:, 0]) if "tuned" in variant else (targets,)

    def _model(self, variant: str, *, ends: bool = True) -> Att2in:
        model = Att2in(self.sizes)
        views = {name: weight.numpy().T for name, weight in model.state_dict().items()}
        into_gates = [views[f"{name}.weight"] for name in ("from_word", "from_hidden", "from_context")]
        others = (views[name] for name in ("from_word.bias", "to_words.weight", "to_words.bias"))
        workload.imitate_captions(into_gates, *others, ends=ends)
        model.to(self.device)
        if variant == "baseline_compiled":
            model.compile()
        return model

    def _translator(self, variant: str) -> rnnsearch.RNNsearch:
        model = rnnsearch.RNNsearch(self.sizes).to(self.device)
        if variant == "baseline_compiled":
            model.step = torch.compile(model.step)  # type: ignore[method-assign]
        return model

    def _training(
        self,
        model: torch.nn.Module,
        variant: str,
        loss: Callable[[], Float[Tensor, ""]],
        is_static: bool = False,
    ) -> Work:
        """Times Adam's steps.

        A static loss has one shape and never waits for the host, so it can be a graph.
        """
        is_graph = is_static and "tuned" in variant and self.device == "cuda"
        optimiser = torch.optim.Adam(
            model.parameters(), workload.LEARNING_RATE, fused="tuned" in variant or None, capturable=is_graph
        )

        def step() -> Tensor:
            optimiser.zero_grad()
            with self._precision(variant):
                value = loss()
            value.backward()
            torch.nn.utils.clip_grad_value_(model.parameters(), 0.1)
            optimiser.step()
            return value

        return Work(stopwatch(cuda_graph(step) if is_graph else step, Tensor.item))

    def _inference(self, variant: str, compute: Callable[[], Any]) -> Work:
        def step() -> Any:
            with torch.inference_mode(), self._precision(variant):
                return compute()

        return Work(stopwatch(step, len))

    def _static_search(self, variant: str, search: Callable[[], Int[Tensor, "images time"]]) -> Work:
        """Times a search that never waits for the host, and so can be a graph."""

        def step() -> Tensor:
            with torch.no_grad(), self._precision(variant):
                return search()

        replay = cuda_graph(step) if self.device == "cuda" else step
        return Work(stopwatch(lambda: replay().cpu(), len))

    def _precision(self, variant: str) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, "bfloat16" in variant)


def padded(images: list[list[list[int]]]) -> Int[Tensor, "rows time"]:
    rows = [[*ids, END] for image in images for ids in image]
    longest = max(map(len, rows))
    return torch.tensor([row + [PAD] * (longest - len(row)) for row in rows])
