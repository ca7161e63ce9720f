"""The data files of a package, and the index by which its specs find them."""

from __future__ import annotations

import json
from collections.abc import Mapping

from ...common.files import Verbatim, exact_digest, from_disk
from ..evaluate import DATA_FOLDER, DATA_INDEX, data_place
from ..model import Registry
from .source import IGNORE_COPIES


def data_copies(registry: Registry, copies: Mapping[str, str]) -> dict[str, str | bytes]:
    """The files to put beside copied specs. `copies` has each one's path, by its original's."""
    if not registry.data_files:
        return {}
    index = {
        "originals": {copy: original for original, copy in copies.items()},
        "digests": {key: exact_digest(data) for key, data in registry.data_files.items()},
    }
    return {
        DATA_INDEX: json.dumps(index, indent=2, sort_keys=True) + "\n",
        f"{DATA_FOLDER}/.gitattributes": "# Git must not change line endings here.\n* -text\n",
        f"{DATA_FOLDER}/.ignore": IGNORE_COPIES,
        **{
            f"{DATA_FOLDER}/{from_disk(data_place(key))}": Verbatim(data)
            for key, data in registry.data_files.items()
        },
    }
