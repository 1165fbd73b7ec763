"""`jaxcap train`."""

import json
from collections.abc import Sequence

import jaxcap
from jaxcap.commands.flags import Parser
from jaxcap.commands.tables import print_score_rows
from jaxcap.errors import JaxcapError
from jaxcap.tasks.experiments import built_in_experiments, load_experiment


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "train",
        "--exp=NAME [--data=SOURCE] [--workdir=FOLDER] [SETTING...]",
        "Trains an experiment and scores its best weights. The same command again resumes it. "
        "With --exp, this page also lists that experiment's --model and --objective flags, and its defaults.",
    )
    parser.add_argument("--exp", metavar="NAME", help="a name from `jaxcap list`, or your own .py file")
    parser.add_json("print the results as JSON")
    name = _experiment_named(arguments)
    parser.add_settings(load_experiment(name)[0] if name else None)
    # With --init_from the model is that run's, so only the finished config knows its flags.
    parsed, given = parser.parse(arguments, unchecked=("model.",) if name else ("model.", "objective."))
    if not name:
        raise JaxcapError(f"Give --exp: one of {', '.join(built_in_experiments())}, or your own .py file.")
    results = jaxcap.train(jaxcap.experiment(name, **given)).results
    if parsed.json:
        print(json.dumps(results))
    else:
        print_score_rows(list(results.items()))
    return 0


def _experiment_named(arguments: Sequence[str]) -> str | None:
    """Looks ahead, since the experiment decides which other flags there are."""
    named = None
    for before, argument in zip(["", *arguments], arguments, strict=False):
        if argument.startswith("--exp="):
            named = argument.removeprefix("--exp=")
        elif before == "--exp" and not argument.startswith("-"):
            named = argument
    return named
