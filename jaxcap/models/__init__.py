"""One short file per paper."""
