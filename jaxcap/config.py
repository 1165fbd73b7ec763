"""Every setting of a run. Nothing here imports JAX, so that `--help` is quick."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from jaxcap.errors import JaxcapError
from jaxcap.settings import dotted, list_settings, override, setting

LONGEST_SENTENCE = 256
"""Tokens, END included."""
DATA_FLAGS = ("data", "images", "features", "columns", "encoding")
OWN_FEATURES = "features"
"""The encoder's name in a run on the user's own features."""
TFDS = "tfds:"
FAULTS = "faults:"
"""Before a folder in --data, it asks for generated faults in that folder's photographs."""
DECODING_FLAGS = ("decode", "precision")
METRICS = {
    "captioning": ("cider", "bleu4", "rouge_l"),
    "retrieval": ("recall",),
    "translation": ("bleu", "chrf"),
    "unsupervised_translation": ("round_trip",),
    "classification": ("accuracy", "macro_f1"),
    "aesthetics": ("cider", "bleu4", "rouge_l"),
}
"""Each task, with the scores that can pick its best weights."""
_IMAGES, _TRANSLATION = ("captioning", "retrieval", "aesthetics"), ("translation", "unsupervised_translation")
_ONLY_FOR = {
    **dict.fromkeys(("images", "features", "encoder", "columns.image", "columns.caption"), _IMAGES),
    **dict.fromkeys(("language", "columns.group"), (*_IMAGES, "classification")),
    **dict.fromkeys(("languages", "columns.source", "columns.target"), _TRANSLATION),
    **dict.fromkeys(("target_word_vectors", "dictionary"), ("unsupervised_translation",)),
    **dict.fromkeys(("columns.text", "columns.label"), ("classification",)),
    **dict.fromkeys(
        ("objective.scheduled_sampling", "objective.sampling_epochs"), ("captioning", "translation")
    ),
    **dict.fromkeys(("aspects", "columns.aspect", "columns.score"), ("aesthetics",)),
    "finetune": ("captioning",),
    "decode": (*_IMAGES, *_TRANSLATION),
    "train.max_length": (*_TRANSLATION, "classification", "aesthetics"),
    "word_vectors": ("captioning", "retrieval", "unsupervised_translation", "classification"),
}
"""The flags, and the groups of flags, that only some tasks have."""
_GENERATED = {"classification": "notes", "aesthetics": "faults", **dict.fromkeys(_TRANSLATION, "phrases")}
Precision = Literal["auto", "bfloat16", "float32"]


@dataclass(frozen=True, kw_only=True)
class Columns:
    image: str | None = setting(None, "a table's column of image names (default: found by its header)")
    caption: str | None = setting(
        None, "a table's column of captions or comments (default: found by its header)"
    )
    group: str | None = setting(None, "a column whose equal values keep images or documents in one split")
    source: str | None = setting(None, "the column to translate, by name or number (default: by --languages)")
    target: str | None = setting(None, "the column of translations, by name or number")
    text: str | None = setting(
        None, "a document's column, or several with commas (default: by the header)", several=True
    )
    label: str | None = setting(None, "the column of labels, by name or number (default: by the header)")
    aspect: str | None = setting(None, "the column of critiques' aspects (default: by the header)")
    score: str | None = setting(None, "the column of their scores (default: by the header)")


@dataclass(frozen=True, kw_only=True)
class VocabularySettings:
    kind: Literal["word", "subword"] = setting("word", "whole words, or byte-pair pieces")
    min_count: int | None = setting(
        None, "rarer words are unknown (default: 5, or 1 with under 2,000 captions)", least=1
    )
    size: int | None = setting(
        None,
        "the most words (default 30,000) or subwords (default 4,000; 16,000 from 200,000 sentences)",
        least=1,
    )

    def check(self) -> None:
        if self.kind == "subword" and self.min_count is not None:
            raise JaxcapError(
                "--vocabulary.min_count applies to words only. For subwords use --vocabulary.size."
            )


@dataclass(frozen=True, kw_only=True)
class Training:
    epochs: int = setting(10, "passes over the training split", least=1)
    steps: int | None = setting(None, "steps in each stage, in place of the epochs", least=1)
    batch_size: int = setting(32, "images, pairs or texts in a step, over all devices", least=1)
    max_length: int = setting(
        100, "training leaves out sentences with more tokens, and cuts such documents", least=2
    )
    optimizer: Literal["adamw", "sgd"] = setting(
        "adamw", "sgd is plain, with no momentum, and needs a rate near 1"
    )
    learning_rate: float = setting(1e-3, "the rate after the warm-up", least=0)
    warmup_steps: int = setting(100, "steps over which the rate rises from zero", least=0)
    decay: float = setting(0.9, "factor by which the rate falls in each epoch", least=0.01, below=1.001)
    weight_decay: float = setting(0.0, "decoupled decay, on matrices only", least=0)
    clip_norm: float = setting(5.0, "largest norm of the gradient; 0 for no limit", least=0)
    average: float = setting(
        0.998,
        "decay of the running mean of the weights, which is what is scored; 0 for none",
        least=0,
        below=1,
    )
    metric: Literal[
        "cider", "bleu4", "rouge_l", "recall", "bleu", "chrf", "round_trip", "accuracy", "macro_f1"
    ] = setting("cider", "validation score that picks the best weights")
    patience: int = setting(4, "validations without a gain that end a stage; 0 for no limit", least=0)
    validate_every: int | None = setting(None, "steps between validations (default: an epoch)", least=1)
    log_every: int = setting(50, "steps between rows of metrics.jsonl", least=1)
    checkpoint_every: int = setting(500, "steps between checkpoints, besides those at validations", least=1)


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """The cross-entropy stage that comes before a reward objective. `Training` gives its other settings."""

    epochs: int = setting(10, "epochs of cross-entropy, when there is no --init_from", least=1)
    learning_rate: float = setting(1e-3, "the rate in that stage", least=0)
    decay: float = setting(0.9, "factor by which that rate falls in each epoch", least=0.01, below=1.001)


@dataclass(frozen=True, kw_only=True)
class FineTuning:
    from_epoch: int | None = setting(
        None, "epochs after which the encoder trains too (default: never)", least=0
    )
    learning_rate: float = setting(1e-5, "the encoder's rate", least=0)


@dataclass(frozen=True, kw_only=True)
class Decoding:
    beam_size: int = setting(3, "1 is greedy", least=1, below=1025)
    max_length: int | None = setting(
        None,
        "the most tokens, the end included (default: enough for 99% of the captions, or twice the source)",
        least=1,
        below=LONGEST_SENTENCE + 1,
    )
    length_penalty: float = setting(0.0, "beams are ranked by score / length ** this", least=0, below=10)
    n_best: int = setting(1, "outputs for each input", least=1, below=1025)
    sample: bool = setting(False, "draw from the model instead of searching")
    temperature: float = setting(1.0, "divides the logits when sampling", least=0.001)
    top_k: int = setting(0, "sample among this many likeliest tokens; 0 for all", least=0)
    top_p: float = setting(
        1.0, "sample among the likeliest tokens that reach this probability", least=1e-6, below=1.000001
    )
    seed: int = setting(0, "seeds the sampling", least=0)
    no_repeat_ngram: int = setting(
        0, "no run of this many tokens comes twice; 0 for no rule", least=0, below=LONGEST_SENTENCE
    )
    hard_attention: bool = setting(False, "a hard-attention model sees only its likeliest cell")
    allow_unknown: bool = setting(False, "let <unk> appear in outputs")

    def idle(self) -> dict[str, Any]:
        """The default of each flag that this kind of search does not use."""
        names = ["length_penalty"] * (self.sample or self.beam_size == 1)
        names += ["temperature", "top_k", "top_p", "seed"] * (not self.sample)
        return {f"decode.{name}": getattr(Decoding, name) for name in names}

    def check(self, models: Collection[object]) -> None:
        if self.n_best > self.beam_size and not self.sample:
            raise JaxcapError(
                f"--decode.n_best={self.n_best} is above --decode.beam_size={self.beam_size}. Widen the beam."
            )
        for flag, default in self.idle().items():
            if getattr(self, flag.removeprefix("decode.")) != default:
                use = (
                    "ranks beams: use a beam above 1, and no"
                    if "length" in flag
                    else "applies to sampling: add"
                )
                raise JaxcapError(f"--{flag} {use} --decode.sample.")
        if self != Decoding() and not any(hasattr(model, "step") for model in models):
            raise JaxcapError(
                "--decode.* is for captioners and translators, and this model decodes nothing. Leave it out."
            )
        if self.hard_attention and not any(hasattr(model, "decodes_hard") for model in models):
            raise JaxcapError("--decode.hard_attention is for show_attend_tell_hard. Leave it out.")

    def check_given(self, flags: Collection[str]) -> None:
        """Refuses a flag that would change nothing."""
        if self.sample and self.beam_size > 1 and "decode.beam_size" in flags:
            raise JaxcapError("--decode.sample uses no beam. Leave out --decode.beam_size.")


@dataclass(frozen=True, kw_only=True)
class CrossEntropy:
    """Teacher forcing."""

    label_smoothing: float = setting(0.0, "share of each target spread over all words", least=0, below=1)
    scheduled_sampling: float = setting(
        0.0, "the chance, once it has risen, that an input word is the model's own sample", least=0, below=1
    )
    sampling_epochs: float = setting(5.0, "epochs over which that chance rises from zero", least=0)


_TEMPERATURE = "divides the logits, for the samples and their gradient"
_REWARD = "cider, bleu4, rouge_l, bleu, FILE.py:FUNCTION, or a sum such as cider+0.5*bleu4"


@dataclass(frozen=True, kw_only=True)
class SelfCritical:
    """Self-critical sequence training (Rennie et al. 2017)."""

    reward: str = setting("cider", _REWARD)
    samples: int = setting(5, "sentences drawn for each source", least=1, below=1025)
    temperature: float = setting(1.0, _TEMPERATURE, least=0.01)
    baseline: Literal["greedy", "others"] = setting(
        "greedy", "the greedy sentence's reward, or the mean of the image's other samples"
    )

    def check(self) -> None:
        if self.baseline == "others" and self.samples < 2:
            raise JaxcapError("--objective.baseline=others needs --objective.samples of 2 or more.")


@dataclass(frozen=True, kw_only=True)
class Mixer:
    """MIXER (Ranzato et al. 2016)."""

    reward: str = setting("cider", _REWARD)
    temperature: float = setting(1.0, _TEMPERATURE, least=0.01)
    words_per_stage: int = setting(3, "tokens that each stage hands from the teacher to the model", least=1)
    epochs_per_stage: float = setting(1.0, "epochs in each stage of the curriculum", least=0.001)
    baseline_rate: float = setting(1e-3, "the rate for the learned baseline", least=0)


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The margin ranking loss, for retrieval."""

    margin: float = setting(1.0, "by how much a true pair should outscore the others", least=0)


@dataclass(frozen=True, kw_only=True)
class BackTranslation:
    """Denoising and back-translation, for translating with no sentence pairs."""

    swaps: float = setting(0.0, "noise: swaps of neighbours, for each word", least=0, below=10)
    drop: float = setting(0.0, "noise: the chance that a word is left out", least=0, below=1)
    shuffle: int = setting(0, "noise: the most places that a word moves", least=0, below=LONGEST_SENTENCE)
    noisy_translations: bool = setting(False, "add the noise to the translations too")
    word_by_word_steps: int = setting(0, "first steps, in which the dictionary translates", least=0)
    round_steps: int = setting(
        0, "steps for which a frozen teacher translates; 0 for the model itself", least=0
    )
    adversary: float = setting(0.0, "weight of hiding the source's language from an adversary", least=0)
    adversary_rate: float = setting(5e-4, "the rate for that adversary", least=0)
    label_smoothing: float = setting(0.1, "share of each target spread over all words", least=0, below=1)


@dataclass(frozen=True, kw_only=True)
class Critique:
    """Aesthetic critiques (Chang et al. 2017). The model is the captioner, which each aspect may copy."""

    method: Literal["pooled", "oriented", "fusion"] = setting(
        "fusion", "one captioner; one for each aspect; or those and a decoder that fuses them"
    )
    lowest_score: float = setting(1.0, "the least that an aspect's score can be")
    highest_score: float = setting(10.0, "and the most")
    scorer_epochs: int = setting(15, "for the scores' predictor, in place of --train.epochs", least=1)
    scorer_width: int = setting(256, "hidden units of the scores' predictor", least=1)
    fusion_width: int = setting(768, "recurrent units of the decoder that fuses", least=1)
    label_smoothing: float = setting(0.0, "share of each target spread over all words", least=0, below=1)

    def check(self) -> None:
        if self.lowest_score >= self.highest_score:
            raise JaxcapError("--objective.lowest_score must be below --objective.highest_score.")


Rewarded = SelfCritical | Mixer
Objective = CrossEntropy | SelfCritical | Mixer | Ranking | BackTranslation | Critique
OBJECTIVES = {kind.__name__: kind for kind in get_args(Objective)}


@dataclass(frozen=True, kw_only=True)
class Config:
    """All that decides a run. `jaxcap.experiment` makes one from a name and overrides."""

    name: str = setting("experiment", hidden=True)
    data: str | None = setting(
        None, "a file, a folder, parallel files' prefix, tfds:NAME or faults:FOLDER (default: generated)"
    )
    images: str | None = setting(None, "the photographs' folder, if they are not beside their captions")
    features: str | None = setting(None, "your own features, in place of the encoder's: a folder or an .npz")
    word_vectors: str | None = setting(None, "a GloVe or word2vec text file to start the embeddings from")
    target_word_vectors: str | None = setting(None, "those of the second of --languages")
    dictionary: str | None = setting(
        None, "known word translations, a pair a line: only to score the vectors"
    )
    aspects: str | None = setting(
        None, "those to criticise, with commas (default: PCCD's usual three, or a table's own)", several=True
    )
    workdir: str | None = setting(None, "the run folder (default: runs/<exp>-<data>)")
    init_from: str | None = setting(None, "a run whose weights, model, encoder, vocabulary and split to take")
    trust_code: bool = setting(False, "execute the model file that the --init_from run keeps")
    encoder: str = setting(
        "timm/resnet50.a1_in1k",
        "resnet18/50/101/152, vgg16/19, inception_v3, dinov2, siglip, pixels, a hub name or a file",
    )
    language: str = setting("en", "the captions' or documents' language; zh and ja are split by character")
    languages: str | None = setting(None, "the direction to translate in, such as de-en")
    encoding: str | None = setting(None, "the data's text encoding (default: UTF-8)")
    seed: int = setting(0, "seeds the weights, the batches and the dropout", least=0)
    split_seed: int = setting(0, "seeds the division of a set that has no splits", least=0)
    precision: Precision = setting("auto", "of matrix products; auto is bfloat16 where the hardware has it")  # noqa: RUF009
    profile: bool = setting(False, "write a trace of five steps to the run's profile/ folder")
    model: Any
    objective: Objective = CrossEntropy()
    columns: Columns = Columns()
    vocabulary: VocabularySettings = VocabularySettings()
    train: Training = Training()
    pretrain: Pretraining = Pretraining()
    finetune: FineTuning = FineTuning()
    decode: Decoding = Decoding()
    is_scaled: bool = dataclasses.field(default=False, compare=False, repr=False, metadata={"hidden": True})
    """Whether the experiment's GENERATED settings were applied."""

    def replace(self, overrides: Mapping[str, Any], /) -> "Config":
        """A copy with settings changed, as in `config.replace({"train.epochs": 3})`."""
        given = dotted(overrides)
        if given.get("data") and self.is_scaled and not self.data and "encoder" not in given:
            raise JaxcapError(
                "This config is scaled down to generated data. Use jaxcap.experiment(name, data=...) instead."
            )
        return override(self, given)

    def overridden(self, given: Mapping[str, Any]) -> "Config":
        """With the user's flags, and without earlier settings that were for another kind of search."""
        config = override(self, given)
        return override(
            config, {flag: value for flag, value in config.decode.idle().items() if flag not in given}
        )

    @property
    def pretrains(self) -> bool:
        return isinstance(self.objective, Rewarded) and self.init_from is None

    @property
    def task(self) -> str:
        """One of those in `METRICS`."""
        by_objective = {Ranking: "retrieval", Critique: "aesthetics"}.get(type(self.objective))
        return by_objective or getattr(self.model, "task", "captioning")

    @property
    def is_generated(self) -> bool:
        return self.data is None or self.data.startswith(FAULTS)

    @property
    def generated_data(self) -> str:
        """What the data is called when there is no --data."""
        return _GENERATED.get(self.task, "scenes")

    @property
    def data_name(self) -> str:
        if (self.data or "").startswith(TFDS):
            return str(self.data)
        own = (self.data or "").removeprefix(FAULTS).rstrip("/").rpartition("/")[2]
        return f"generated {self.generated_data}{f' in {own}' * bool(own)}" if self.is_generated else own

    @property
    def direction(self) -> tuple[str | None, str | None]:
        """The source's language and the target's. A table needs neither."""
        source, _, target = (self.languages or "").partition("-")
        return source or None, target or None

    def uses(self, flag: str) -> bool:
        return self.task in _tasks_with(flag)

    def check(self) -> None:
        """Refuses settings that contradict each other."""
        self.check_task()
        if self.train.metric not in METRICS[self.task]:
            raise JaxcapError(
                f"--train.metric={self.train.metric} is not a score of {self.task}. "
                f"Choose {' or '.join(METRICS[self.task])}."
            )
        self.vocabulary.check()
        self.decode.check([self.model])
        if isinstance(self.objective, SelfCritical | Critique):
            self.objective.check()
        self.check_data()
        if self.task == "unsupervised_translation":
            self.check_unsupervised()
        if self.task in _TRANSLATION and self.train.max_length > LONGEST_SENTENCE:
            raise JaxcapError(
                f"--train.max_length={self.train.max_length}: it must be below {LONGEST_SENTENCE + 1}."
            )
        if self.task in ("unsupervised_translation", "classification") and self.vocabulary.kind != "word":
            raise JaxcapError(f"{self.name} reads whole words. Leave out --vocabulary.kind.")
        if self.task == "aesthetics" and hasattr(self.model, "decodes_hard"):
            raise JaxcapError("A critic cannot have hard attention. Start it from another captioner.")
        if self.word_vectors and (self.init_from or self.vocabulary.kind != "word"):
            raise JaxcapError(
                "--word_vectors starts a new model of whole words: no --init_from, no subwords."
            )
        if self.train.steps and self.finetune.from_epoch:
            raise JaxcapError(
                "--finetune.from_epoch above 0 counts epochs. Use --train.epochs, not --train.steps."
            )
        if (self.finetune.from_epoch or 0) >= self.train.epochs:
            raise JaxcapError(f"--finetune.from_epoch must be below --train.epochs={self.train.epochs}.")

    def check_task(self) -> None:
        for flag, entry in list_settings(self).items():
            if entry.value != entry.default and not self.uses(flag):
                cure = "Leave it out."
                if flag == "languages" and self.pretrains:
                    cure = "Train rnnsearch or seq2seq first, and give that run as --init_from."
                raise JaxcapError(
                    f"--{flag} is for {' and '.join(_tasks_with(flag))}, and {self.name} is {self.task}. "
                    f"{cure}"
                )
        if self.languages and not re.fullmatch(r"(\w+)-(?!\1$)\w+", self.languages, re.IGNORECASE):
            raise JaxcapError(
                f"--languages={self.languages}: give two languages' codes, as in de-en or zh_TW-en."
            )

    def check_unsupervised(self) -> None:
        if not self.languages:
            raise JaxcapError(f"{self.name} needs its two languages, as in --languages=de-en.")
        if self.columns != Columns():
            raise JaxcapError(f"{self.name} trains on a text file for each language. Leave out --columns.*.")
        if bool(self.word_vectors) != bool(self.target_word_vectors):
            raise JaxcapError("Give both --word_vectors and --target_word_vectors, or neither.")

    def check_data(self) -> None:
        if self.data and self.is_generated and self.task != "aesthetics":
            raise JaxcapError(
                f"--data={FAULTS} is for the aesthetic experiments, and {self.name} is {self.task}."
            )
        if self.is_generated and (self.images or self.features or self.encoding or self.columns != Columns()):
            raise JaxcapError(
                "--images, --features, --encoding and --columns.* describe your own data: add --data."
            )
        if self.images and self.features:
            raise JaxcapError("--features takes the place of the photographs. Leave out --images.")


def _tasks_with(flag: str) -> Collection[str]:
    return _ONLY_FOR.get(flag) or _ONLY_FOR.get(flag.partition(".")[0]) or METRICS
