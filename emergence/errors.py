"""The errors that commands show as one line, with no traceback."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Something that the user can put right. The message says what, where and how."""


class DamagedError(UserError):
    """A stored file is missing, or cannot be read."""


@contextmanager
def exiting_in_one_line() -> Iterator[None]:
    """Exit with a one-line message if the user has made a mistake, and silently on Ctrl-C."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def require(condition: object, message: str) -> None:
    """Raise a `UserError` unless the condition holds."""
    if not condition:
        raise UserError(message)


def require_at_least(least: float, **settings: float | None) -> None:
    """Refuse any of the named settings that is given and below `least`."""
    for name, value in settings.items():
        require(value is None or value >= least, f"{name} is {value}; it must be at least {least}")


def require_share(**settings: float | None) -> None:
    """Refuse any of the named settings that is given and not between 0 and 1."""
    for name, value in settings.items():
        require(value is None or 0 <= value <= 1, f"{name} is {value}; it must be from 0 to 1")
