"""Report a full disk in one sentence, whichever library was writing."""

import errno
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from emergence.errors import UserError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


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
