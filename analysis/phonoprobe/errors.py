"""Exceptions for invalid user input."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MAX_LISTED_ERRORS = 50


class UserError(Exception):
    """An error that the user can correct. The message states the cause and the fix."""


def format_error_list(errors: Sequence[str]) -> str:
    """Format `errors` as an indented list, truncated to `MAX_LISTED_ERRORS` entries."""
    lines = [f"  - {error}" for error in errors[:MAX_LISTED_ERRORS]]
    if len(errors) > MAX_LISTED_ERRORS:
        lines.append(f"  - and {len(errors) - MAX_LISTED_ERRORS} more")
    return "\n".join(lines)


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """In an entry point, print a `UserError` or `OSError` to stderr and exit with status 2."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
