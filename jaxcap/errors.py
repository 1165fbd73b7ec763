"""The one exception that stands for a user's mistake."""

from collections.abc import Sequence


class JaxcapError(Exception):
    """This is a fault that the user can cure. The message names the file or flag, the cause and the cure."""


def name_some(names: Sequence[object], most: int = 5) -> str:
    """Lists the first few names and counts the rest, so that a message stays short."""
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
