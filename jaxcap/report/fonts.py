"""Choosing a font that has the characters of a label."""

import functools


@functools.lru_cache(maxsize=256)
def font_for(characters: frozenset[str]) -> str:
    """The file of matplotlib's own font, unless an installed one has more of these characters."""
    import matplotlib

    codes = {ord(character) for character in characters if not character.isspace()}
    bundled = f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"
    if codes <= _character_codes(bundled):
        return bundled
    return max([bundled, *_installed_fonts()], key=lambda file: len(codes & _character_codes(file)))


@functools.cache
def _installed_fonts() -> list[str]:
    from matplotlib import font_manager

    # A "last resort" font claims every character and draws a box for each. Short names are the plain styles.
    files = [file for file in font_manager.findSystemFonts() if "lastresort" not in file.lower()]
    return sorted(files, key=lambda file: ("Regular" not in file, len(file), file))


@functools.cache
def _character_codes(font_file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(font_file)
    except (OSError, RuntimeError):  # One damaged font on the machine must not stop a prediction.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
