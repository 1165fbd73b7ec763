"""A run folder that is being written: its lock, and the rule for what may change when it resumes."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from jaxcap import settings
from jaxcap.config import Config
from jaxcap.errors import JaxcapError, name_some
from jaxcap.files import PARTIAL, digest_of, is_remote, read_bytes, read_json, remove, writing
from jaxcap.remote import Mirror
from jaxcap.tasks import saved_config
from jaxcap.training import hosts, logs, progress

RECORD = "data.json"
VOCABULARY = "vocabulary.model"
SOURCE_VOCABULARY = "source_vocabulary.model"
TRAINED_ON = "trained_on.safetensors"
LEXICON = "lexicon.safetensors"
CLASSES = "classes.json"
ASPECTS = "aspects.json"
ENCODER = "encoder.safetensors"
SCALING = "feature_scaling.safetensors"
RESULTS = "results.json"
REPORT = "report.html"
_LOCK = ".lock"
_FIXED = (
    *(RECORD, VOCABULARY, SOURCE_VOCABULARY, TRAINED_ON, LEXICON, CLASSES, ASPECTS),
    *(ENCODER, SCALING, saved_config.MODEL_FILE),
)
_CONTENTS = (*_FIXED, RESULTS, REPORT, progress.FILE, progress.CHECKPOINTS, logs.FILE, logs.EVENTS)
EXPORTED = (*_FIXED, RESULTS, saved_config.FILE, progress.WEIGHTS)
"""All that loading an export may read."""
PLACES = ("data", "images", "features", "word_vectors", "target_word_vectors", "dictionary", "init_from")
"""The flags that hold paths. On a resume their contents are compared instead, as the encoder's are."""
_MAY_CHANGE = frozenset({
    "train.steps", "train.epochs", "train.patience", "pretrain.epochs", "objective.scorer_epochs",
    "train.log_every", "train.checkpoint_every", "profile", "name", "workdir", "encoder", *PLACES,
})  # fmt: skip


class RunFolder:
    """Only the first host uses `path`. For a remote run it is a local copy, which `publish` sends."""

    def __init__(self, place: str) -> None:
        self.place = place
        self._mirror = Mirror(place, purpose="write") if is_remote(place) else None
        self.path = self._mirror.folder if self._mirror else Path(place).expanduser().absolute()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            hosts.decide(lambda: stack.enter_context(self._lock()))
            yield

    def resumable(self) -> dict[str, Any] | None:
        """The saved config, if there is a checkpoint to resume from."""
        return saved_config.read_saved(self.path) if (self.path / progress.FILE).exists() else None

    def clear(self) -> None:
        """Removes what an attempt that reached no checkpoint left."""
        for name in _CONTENTS:
            remove(self.path / name)

    def publish(self) -> None:
        if self._mirror:
            self._mirror.push(last=(progress.FILE, RESULTS))

    def check_resumable(self, saved: Mapping[str, Any], config: Config) -> None:
        # A setting that the run lacks came later, and its default does what was done before.
        defaults = {name: entry.default for name, entry in settings.list_settings(config).items()}
        del defaults["trust_code"]
        before, now = (
            defaults | settings.dotted(saved),
            defaults | settings.dotted(saved_config.to_saved(config)),
        )
        changed = [
            name for name in now | before if name not in _MAY_CHANGE and before.get(name) != now.get(name)
        ]
        if "model.class" in changed or "objective.class" in changed:
            raise self.refusal(f"--exp={before['name']} (now {now['name']})")
        if changed:
            raise self.refusal(
                name_some([_difference(name, before.get(name), now.get(name)) for name in changed])
            )

    def refusal(self, difference: str) -> JaxcapError:
        return JaxcapError(
            f"{self.place} holds a run made with {difference}.\n"
            "Resume it as it was, or give another --workdir (with --init_from, to keep its weights)."
        )

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        self._refuse_export()
        is_new = not self.path.exists()
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise JaxcapError(
                    f"{self.place} is in use by another training. Wait for it, or give another --workdir."
                ) from None
        try:
            if self._mirror:
                self._mirror.pull(exact=True)
                self._refuse_export()
            self._check_ours()
            for leftover in self.path.glob(f"{PARTIAL}*"):
                remove(leftover)
            yield
        finally:
            lock.release()
            if is_new and all(path.name == _LOCK for path in self.path.glob("*")):
                remove(self.path)

    def _refuse_export(self) -> None:
        if (self.path / progress.WEIGHTS).exists() and not (self.path / progress.FILE).exists():
            raise JaxcapError(
                f"--workdir={self.place} holds a model. Choose another; --init_from starts from an export."
            )

    def _check_ours(self) -> None:
        taken = [name for name in (saved_config.FILE, *_CONTENTS) if (self.path / name).exists()]
        if taken:
            try:
                saved_config.read_saved(self.path)
            except JaxcapError as error:
                raise JaxcapError(
                    f"--workdir: {error}\nTraining would overwrite its {name_some(taken)}. Choose another."
                ) from error


def read_kept(folder: Path, names: Sequence[str]) -> list[bytes]:
    """Files such as the vocabulary, which mean something only beside the weights trained on them."""
    digests, contents = read_json(folder / RECORD)["digests"], [read_bytes(folder / name) for name in names]
    for name, content in zip(names, contents, strict=True):
        if digest_of(content) != digests[name]:
            raise JaxcapError(
                f"{folder / name} is not the file that the run's weights were trained with. Restore it."
            )
    return contents


def is_part_of_run(path: Path) -> bool:
    is_run = any((path.parent / name).exists() for name in (progress.FILE, progress.WEIGHTS))
    return is_run and path.name in (*EXPORTED, *_CONTENTS)


def _difference(name: str, before: Any, now: Any) -> str:
    return "other code in its model file" if name == "model.code_digest" else f"--{name}={before} (now {now})"
