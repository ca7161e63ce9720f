"""The names and digests of generated files, which are the same on every machine."""

import hashlib
import re
import sys

MANIFEST = ".opdsl-files"


class Verbatim(bytes):
    """A file's content in which a line ending is data, and not a matter of the platform."""


def on_disk(name: str) -> str:
    """How to spell a name to open it. Under the C locale, Python takes UTF-8 only as raw bytes."""
    if sys.getfilesystemencoding() != "ascii":
        return name
    return name.encode(errors="surrogateescape").decode("ascii", "surrogateescape")


def from_disk(name: str) -> str:
    """The reverse of `on_disk`."""
    return name.encode(errors="surrogateescape").decode(errors="surrogateescape")


def with_lf(data: bytes) -> bytes:
    """Git may check a text file out with CRLF, and it is still the file that we wrote."""
    return data.replace(b"\r\n", b"\n")


def digest(data: bytes) -> str:
    return exact_digest(with_lf(data))


def exact_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def listed(manifest: bytes) -> set[tuple[str, str]]:
    """The names and digests in a manifest. While a build replaces a file, it has two digests."""
    entries = re.findall(r"(?m)^([0-9a-f]{16}) (.+?)\r?$", manifest.decode(errors="replace"))
    return {(name, found) for found, name in entries}
