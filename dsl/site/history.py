"""What each release changed, from the registries that `releases` names."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from .. import registry_json
from ..diagnostics import Diagnostic, Problem
from ..diff import Change, compare
from ..emit.blocks import Block, Entry, blocks, escape
from ..model import Registry


@dataclass(frozen=True)
class Release:
    """`name` is None for what has changed since the last release."""

    name: str | None
    registry: Registry
    changes: list[Change]

    @property
    def title(self) -> str:
        return "Unreleased" if self.name is None else f"Release {self.name}"


def read_history(
    files: Mapping[str, Path], current: Registry
) -> tuple[list[Release], list[Diagnostic]]:
    """The releases, from the unreleased changes back to the first, or else why not."""
    names = list(files)
    with contextlib.suppress(InvalidVersion):  # other names keep their order
        names = sorted(names, key=Version)
    registries: dict[str | None, Registry] = {}
    faults = []
    for name in names:
        try:
            registries[name] = registry_json.loads(files[name].read_text("utf-8"))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            message = f"cannot read release {name} from {files[name]}: {reason}"
            help = "each of `releases` in [tool.opdsl] names a copy of that release's registry.json"
            faults.append(Diagnostic(Problem.UNREADABLE, message, None, help))
    if faults or not names:
        return [], faults
    history, before = [], Registry({}, (), {}, {})
    for release, registry in (registries | {None: current}).items():
        history.append(Release(release, registry, compare(before, registry)))
        before = registry
    return history[::-1], []


def arrival(name: str, history: Iterable[Release]) -> Release | None:
    """The release since which the operator has been there without a break."""
    found = None
    for release in history:
        if name not in release.registry.ops:
            break
        found = release
    return found


def by_kind(release: Release, link: Callable[[str], str]) -> Iterator[tuple[str, list[Block]]]:
    """Each heading that has changes, with them. `link` gives the markup for a name."""
    kinds: dict[str, dict[str, list[str]]] = {
        kind: defaultdict(list) for kind in ("Breaking", "Deprecated", "Added", "Other changes")
    }
    for change in release.changes:
        word, _, reason = change.message.partition(": ")
        if not change.breaking and word in ("added", "deprecated"):
            kinds[word.capitalize()][change.operator].append(reason)
        else:
            sentence = f"{change.message[:1].upper()}{change.message[1:]}."
            kinds["Breaking" if change.breaking else "Other changes"][change.operator] += [sentence]
    for kind, said in kinds.items():
        if said and kind == "Added":
            yield kind, [*blocks(", ".join(map(link, said)))]
        elif said:
            yield kind, [Entry(link(name), blocks(*map(escape, said[name]))) for name in said]
