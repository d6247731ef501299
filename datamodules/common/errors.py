"""The error that a user can mend, and help with wording it."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the user's files or settings. The message names the cause and the way out."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def suggestion(name: str, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_case = {str(option).lower(): str(option) for option in known}
    if nearest := difflib.get_close_matches(name.lower(), by_case, n=1):
        return f"Did you mean '{by_case[nearest[0]]}'?"
    return f"Choose from: {listing(by_case.values(), 20)}."


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as `1 station` or `10,000 stations`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_line(error: BaseException) -> str:
    """The start of a library's message, which may go on with a stack trace."""
    return str(error).strip().partition("\n")[0]
