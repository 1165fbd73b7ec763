"""The one exception that stands for a user's mistake."""

from collections.abc import Sequence


class JaxcapError(Exception):
    """A fault that the user can cure. The message names the file or flag, the cause and the cure."""


def name_some(names: Sequence[object], most: int = 5) -> str:
    """Lists the first few names and counts the rest, so that a message stays short."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


class UnfitFlag(JaxcapError):
    """A flag describes something that the data does not have, such as a column."""

    def __init__(self, message: str, flag: str) -> None:
        super().__init__(message)
        self.flag = flag
