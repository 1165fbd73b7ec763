"""`jaxcap export`."""

from collections.abc import Sequence

import jaxcap
from jaxcap.commands.flags import Parser


def run(arguments: Sequence[str]) -> int:
    parser = Parser(
        "export",
        "RUN DIR [--standalone]",
        "Writes a run's best weights as safetensors, with its vocabulary, its config and a model card.",
    )
    parser.add_run(ensemble=False)
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--standalone", action="store_true", help="add a jax.export artefact that decodes without jaxcap"
    )
    parsed, _ = parser.parse(arguments)
    print(
        jaxcap.load(parsed.run, trust_code=parsed.trust_code).export(
            parsed.folder, standalone=parsed.standalone
        )
    )
    return 0
