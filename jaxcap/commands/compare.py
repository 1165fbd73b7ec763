"""`jaxcap compare`."""

import json
import logging
from collections.abc import Sequence

from jaxcap.commands.flags import Parser
from jaxcap.commands.tables import print_score_rows
from jaxcap.config import Decoding
from jaxcap.errors import JaxcapError
from jaxcap.files import read_json

log = logging.getLogger(__name__)


def run(arguments: Sequence[str]) -> int:
    parser = Parser("compare", "RUN... [--split=SPLIT] [--json]", "Prints finished runs' results in a table.")
    parser.add_argument("runs", metavar="RUN", nargs="+", help="run folders")
    parser.add_argument("--split", choices=("val", "test"), help="one split alone (default: both)")
    parser.add_json("print one object, from run to split to scores")
    parsed, _ = parser.parse(arguments)

    from jaxcap.tasks import run_folder, saved_config
    from jaxcap.tasks.places import local_run

    results: dict[str, dict[str, dict[str, float]]] = {}
    data, languages, decodings = set(), set(), set()
    for place in parsed.runs:
        folder = local_run(place)
        saved = saved_config.read_saved(folder)
        results[place] = {}
        if not (folder / run_folder.RESULTS).exists():
            log.warning(f"{place} has no results yet. Its training command resumes it.")
            continue
        scored = read_json(folder / run_folder.RESULTS)
        results[place] = {split: scores for split, scores in scored.items() if parsed.split in (None, split)}
        data.add((read_json(folder / run_folder.RECORD)["digests"]["data"], saved["split_seed"]))
        languages.add(saved.get("language"))
        decodings.add(frozenset((vars(Decoding()) | saved.get("decode", {})).items()))
    if not any(results.values()):
        raise JaxcapError(f"None of these runs has {parsed.split or 'any'} scores.")
    if len(data) > 1:
        log.warning("These runs differ in their data or its splits, so their scores are not comparable.")
    if len(languages) > 1:
        log.warning("These runs differ in --language, which decides how captions are split and scored.")
    if unshared := frozenset.union(*decodings) - frozenset.intersection(*decodings):
        flags = ", ".join(sorted({f"--decode.{name}" for name, _ in unshared}))
        log.warning(f"These runs were scored with different {flags}. `jaxcap evaluate` can score them alike.")
    if parsed.json:
        print(json.dumps(results))
        return 0
    splits = [split for split in ("val", "test") if any(split in each for each in results.values())]
    print_score_rows(
        [(f"{split:4}  {place}", each.get(split, {})) for split in splits for place, each in results.items()]
    )
    return 0
