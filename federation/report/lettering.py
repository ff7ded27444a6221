"""Text in any script: how wide it is, where it breaks, and which way it runs."""

import re
import unicodedata
from functools import lru_cache

FONT_SIZE = 8.0
LINE = 10.0
"""From one line of a figure's text to the next, in points."""
MAX_LINES = 5

_BOLD = 1.08
_WIDE = "\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uff60"
_WORD = re.compile(rf"[^ _\-{_WIDE}]*(?:[_\-]+|[{_WIDE}][)\u3001\u3002\uff09]?)? *")
"""Up to the next place where a line may break."""
_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT_NAME = re.compile(rf"{_RIGHT_TO_LEFT}(?:[\d \-/\u200c]*{_RIGHT_TO_LEFT})*(?: \d+\b(?!%))?")
_DIRECTION_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")


def text_width(text: str, *, bold: bool = False) -> float:
    """In points, at `FONT_SIZE`. It is a generous estimate, since the reader's machine chooses the font."""
    return FONT_SIZE * _BOLD**bold * sum(map(_letter_width, text))


@lru_cache(4096)
def _letter_width(letter: str) -> float:
    if unicodedata.category(letter) in ("Mn", "Cf"):
        return 0
    if letter in "MWmw@%ЖШЩЮМжшщюм\N{EM DASH}…" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    if letter in " ijlft.,:;'()":
        return 0.3
    return 0.74 if letter.isupper() or "\u0900" <= letter < "\u1e00" else 0.56 if letter.isascii() else 0.6


def wrapped(text: str, room: float, *, bold: bool = False) -> list[str]:
    """Lines no wider than `room`. Only a text of more than `MAX_LINES` loses some of its middle."""
    # Control characters are not allowed in XML.
    text = "".join(letter if letter.isprintable() or letter == "\u200c" else " " for letter in text)
    lines = [""]
    for word in _WORD.findall(text):
        for part in [word] if text_width(word.rstrip(), bold=bold) <= room else word:
            if lines[-1] and text_width((lines[-1] + part).rstrip(), bold=bold) > room:
                lines.append("")
            lines[-1] += part
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 2 : -1] = ["\N{HORIZONTAL ELLIPSIS}"]
    return [line.strip() for line in lines]


def left_to_right(text: str) -> str:
    """Keeps a sentence in order around an Arabic or Hebrew name.

    Unmarked, such a name draws the figures and names that follow it into its own direction, so that "A, 66%
    for B" is shown as "66 ,A% for B".
    """
    if text.isascii():
        return text
    return _RIGHT_TO_LEFT_NAME.sub("\\g<0>\N{LEFT-TO-RIGHT MARK}", _DIRECTION_CONTROLS.sub("", text))
