"""Refuse what a disk cannot hold, and report a full one in one sentence."""

import errno
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emergence.errors import UserError, require

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def show_bytes(size: float) -> str:
    """Format a size in the largest unit that it fills, from MB up."""
    power = max(2, min(4, (len(str(int(size))) - 1) // 3))
    return f"{size / 1000**power:,.1f} {'MGT'[power - 2]}B"


def existing_parent(path: Path) -> Path:
    """The path itself if it exists, or else the nearest folder above it that does."""
    return next(each for each in (path, *path.absolute().parents) if each.exists())


def require_room(folder: Path, size: float, what: str) -> None:
    """Refuse to write more to a folder than its file system has free."""
    free = shutil.disk_usage(existing_parent(folder)).free
    require(
        size <= free,
        f"{what} would write at least {show_bytes(size)} to {folder}, which has {show_bytes(free)} "
        "free; keep every tenth snapshot with --analysis.snapshots 10, or choose another --run_dir",
    )


def _full_disk_message(error: BaseException | None) -> str | None:
    """Return the system's message if a full disk or quota caused the error, and otherwise None."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            return error.strerror
        error = error.__cause__ or error.__context__
    return None


@contextmanager
def explaining_full_disk(folder: Path, remedy: str) -> Iterator[None]:
    """Raise a `UserError` that names the folder and the remedy, if a write finds the disk full."""
    hook = threading.excepthook
    # TensorBoard's writing thread prints its error, and then raises it in this thread as well.
    threading.excepthook = lambda info: None if _full_disk_message(info.exc_value) else hook(info)
    try:
        yield
    except (OSError, RuntimeError) as error:
        reason = _full_disk_message(error)
        # torch.save reports a failed write without the system's error number.
        if not reason and "inline_container" in str(error):
            reason = f"a write failed with {shutil.disk_usage(folder).free:,} bytes free"
        if not reason:
            raise
        raise UserError(f"there is no room to write to {folder} ({reason}); {remedy}") from None
    finally:
        threading.excepthook = hook
