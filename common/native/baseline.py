"""Keeps a library that will run elsewhere to the instructions that its whole platform has."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence

# Options for the machine start with -m. These few describe the platform, or take instructions away.
_FOR_A_PROCESSOR = re.compile(r"-m(?!$|32$|64$|abi=|cmodel=|llvm$|no-|\w+-version-min=)")
# Some systems' compilers assume more by default. Apple's do not.
_OLDEST = {"x86_64": "-march=x86-64", "aarch64": "-march=armv8-a"}


def for_baseline(command: Sequence[str]) -> list[str]:
    oldest = _OLDEST.get(os.uname().machine) if sys.platform == "linux" else None
    kept = [word for word in command if not _FOR_A_PROCESSOR.match(word)]
    return [*kept, oldest] if oldest else kept
