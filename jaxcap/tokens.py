"""The token ids that every vocabulary reserves."""

PAD = 0
UNKNOWN = 1
START = 2
END = 3
RESERVED = 4
"""How many ids are reserved; the first word has this id."""

IMPOSSIBLE = -1e30
"""The logit of what must never be chosen. It is finite, so that differences and gradients are too."""
