"""Where opdsl keeps what it can make again."""

import os
from pathlib import Path


def cache_home() -> Path:
    """It may start with ``~``. The XDG specification says to ignore a relative path."""
    given = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (given if given.is_absolute() else Path("~/.cache")) / "opdsl"


def private_cache(name: str) -> Path | None:
    """A folder for code that will be run, so none unless this user alone can write to it."""
    try:
        folder = (cache_home() / name).expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
        private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    except (OSError, RuntimeError, AttributeError):  # there may be no home, or no user ids
        return None
    return folder if private else None


def write_atomically(path: Path, data: bytes) -> None:
    """Other processes see the old file or the new one, and one that has mapped the old keeps it."""
    draft = path.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
