"""An error or a warning about a file that someone wrote, and suggestions for a misspelt word."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import NamedTuple
from unicodedata import normalize

from carnet.common.errors import quoted

# Keys and list positions, from the top of the file.
DataPath = tuple[str | int, ...]

NULLS = ("null", "Null", "NULL", "~")  # as YAML spells it
MAX_ERRORS = 100  # nobody reads more, and each "did you mean" costs a search
_MOST_LISTED = 16
_LONGEST_COMPARED = 80


class Problem(NamedTuple):
    path: DataPath
    message: str  # ends with the fix
    is_error: bool = True

    def __str__(self) -> str:
        return f"{format_path(self.path)}: {self.message}" if self.path else self.message


Problems = Iterator[Problem]


def warning(path: DataPath, message: str) -> Problem:
    return Problem(path, message, is_error=False)


def format_path(path: DataPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{quoted(step)[1:-1]}" for step in path)
    return "".join(steps).removeprefix(".")


def closest(word: str, choices: Collection[str]) -> str | None:
    folded = {choice.lower()[:_LONGEST_COMPARED]: choice for choice in choices}
    word = normalize("NFKC", word[:_LONGEST_COMPARED]).lower()  # full-width letters
    close = get_close_matches(word, folded, n=1, cutoff=0.65) or [
        choice for choice in folded if _is_short_for(word, choice) or _is_short_for(choice, word)
    ]
    return folded[close[0]] if len(close) == 1 else None


def _is_short_for(short: str, long: str) -> bool:
    """As aud is for audience, and job for nomad_job_id."""
    return len(short) >= 3 and (long.startswith(short) or short in long.split("_"))


def suggestion(word: str, choices: Collection[str], *, otherwise: str = "remove it") -> str:
    """The fix for a `word` that is not one of `choices`."""
    if close := closest(word, choices):
        return f"did you mean {quoted(close)}?"
    if not choices:
        return otherwise
    shown = [quoted(choice)[1:-1] for choice in sorted(choices)[:_MOST_LISTED]]
    if len(shown) == 1:
        return f"use {shown[0]}"
    return f"use one of {', '.join(shown)}{', ...' if len(choices) > len(shown) else ''}"
