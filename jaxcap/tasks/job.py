"""All that `train` knows of a task."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jaxcap.nn.linear import Params
from jaxcap.tasks.run import Run
from jaxcap.training.stage import Stage

if TYPE_CHECKING:
    from jaxcap.report.page import Exhibit


@dataclasses.dataclass(frozen=True)
class Job:
    stages: list[Stage]
    first_weights: Params
    run_with: Callable[[Params], Run]
    """The run that the last stage's weights make."""
    score: Callable[[Params], dict[str, dict[str, Any]]]
    """Each held-out split's results, from weights on the devices. Every host calls it."""
    exhibit: Callable[[Any], "Exhibit"]
    """What the report shows of the run, after `score`. Only the first host calls it."""
