"""`jaxcap evaluate`."""

from collections.abc import Sequence

from jaxcap.commands.flags import Parser, load_runs
from jaxcap.commands.tables import print_scores
from jaxcap.config import DATA_FLAGS, DECODING_FLAGS
from jaxcap.errors import JaxcapError


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "evaluate",
        "RUN [--split=test] [--data=SOURCE] [--json] [SETTING...]",
        "Decodes a split with a run's best weights, and prints the official scores.",
    )
    parser.add_run()
    parser.add_argument(
        "--split", help="train, val or test (default: test; or all of --data, if it is new and has no splits)"
    )
    parser.add_spice()
    parser.add_json("print one flat object")
    parser.add_settings(only=(*DATA_FLAGS, *DECODING_FLAGS, "languages", "dictionary"))
    parsed, given = parser.parse(arguments)
    first, *others = load_runs(parsed)
    if parsed.spice:
        if first.config.task not in ("captioning", "aesthetics"):
            raise JaxcapError(f"--spice scores captions, and {parsed.run} is a {first.config.task} run.")
        given["spice"] = True
    scores = first.evaluate(parsed.split, ensemble=others, **given)
    print_scores(parsed.split or "", scores, as_json=parsed.json)
    return 0
