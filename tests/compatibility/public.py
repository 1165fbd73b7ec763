"""Lists what users' programs can depend on. To add to the promised list:

python -m tests.compatibility.public > tests/compatibility/public.txt
"""

import contextlib
import dataclasses
import inspect
import io
import re

import jaxcap
from jaxcap import settings
from jaxcap.main import VERBS, main
from jaxcap.tasks.experiments import built_in_experiments, load_experiment


def parameters(name, function):
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" if own.kind <= own.POSITIONAL_OR_KEYWORD else ""
        if not own.name.startswith("_") and own.name not in ("self", "parent", "name"):
            yield f"{name}({own.name}{position})"


def members(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
    elif inspect.isclass(thing):
        if dataclasses.is_dataclass(thing):
            fields = (field.name for field in dataclasses.fields(thing))
            yield from (
                f"{name}.{field}" for field in fields if field[0] != "_" and field not in ("parent", "name")
            )
        for key, member in (
            vars(thing).items() if ".models." not in name and thing is not jaxcap.Config else ()
        ):
            if key == "__call__" or not (
                key.startswith("_") or key in ("name", "parent", "scope", "check", "setup")
            ):
                yield from members(f"{name}.{key}", member)


def public():
    from jaxcap.tasks.aesthetics.run import CriticRun
    from jaxcap.tasks.retrieval.run import RetrievalRun

    for module in (jaxcap, jaxcap.models):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    yield from members("jaxcap.Config.replace", jaxcap.Config.replace)
    yield from parameters("jaxcap.Run.predict", RetrievalRun.predict)
    yield from parameters("jaxcap.Run.evaluate", CriticRun.evaluate)
    for verb in VERBS:
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
            main([verb, "--help"])
        yield from (
            f"jaxcap {verb} {flag}" for flag in re.findall(r"^  (--[\w.]+)", out.getvalue(), re.MULTILINE)
        )
    for name in built_in_experiments():
        yield f"--exp={name}"
        config = load_experiment(name)[0]
        for flag, entry in settings.list_settings(config).items():
            owner = type(getattr(config, flag.partition(".")[0])).__name__
            yield from (f"{owner} --{flag}={choice}" for choice in entry.choices)


if __name__ == "__main__":
    print(*sorted(set(public())), sep="\n")
