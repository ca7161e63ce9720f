"""Forward-mode differentiation: the walk from tangents to what depends on them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .backprop import Pass
from .node import Edge


def push(walk: Pass, seeds: Mapping[Any, Any], roots: Collection[Edge]) -> dict[Edge, Any]:
    """The tangents of those `roots` that move with the seeds, on the arrays of `walk`."""
    steps, _ = walk.steps([vertex for vertex, _ in roots], seeds.keys())
    found: dict[Any, Any] = dict(seeds)
    edges_of, recall, zeros, on_host = walk.edges_of, walk.recall, walk.zeros_of, not walk.records
    last_use = {edges_of(v)[i]: v for v, pullback in steps for i in pullback.large}
    last_use.update(dict.fromkeys(roots))  # type: ignore[arg-type]
    complete = True  # whether every step so far gave all its tangents
    for vertex, pullback in steps:
        edges = edges_of(vertex)
        tangents = list(map(found.get, edges))
        for position in pullback.large:
            if last_use[edges[position]] is vertex:
                found.pop(edges[position], None)
        if not complete:
            needs = tuple(tangent is not None for tangent in tangents)
            if not any(needs):
                continue
            pullback = vertex.call.pullback(needs)
        if not pullback.carrying:
            continue
        if pullback.op.jvp:
            tangents = [each if each is None else walk.shield(each) for each in tangents]
        unread = on_host and not pullback.reads
        values = pullback.placeholders if unread else recall(vertex, pullback)
        forward = pullback.forwards.get(on_host) or pullback.forward(vertex.fields, on_host)
        pushed = forward(values, tangents, zeros)
        for index in pullback.carrying:
            if pushed[index] is None:
                complete = False
            else:
                found[vertex, index] = pushed[index]
    return {root: found[root] for root in roots if root in found}
