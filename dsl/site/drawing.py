"""Sampled curves as inline SVG, which takes its colours from the page's theme."""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_WIDTH, _HEIGHT = 340, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 330, 8, 178

_Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class _Axis:
    """Maps the values from `low` to `high` onto the pixels from `start` to `end`."""

    low: float
    high: float
    start: int
    end: int

    def place(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + max(-9, min(9, share)) * (self.end - self.start), 1)

    def ticks(self) -> Iterator[tuple[float, float]]:
        rough = (self.high - self.low) / 6
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1):
            yield count * step, self.place(count * step)


def figure(
    xs: Sequence[float], curves: Sequence[tuple[str, str, Sequence[float]]], *, discrete: bool
) -> str:
    """A panel for each curve, given as its kind ("value" or "derivative"), caption and values."""
    panels = (
        f'<figure class="{kind}">\n{_panel(xs, ys, html.escape(caption), discrete)}\n'
        f"<figcaption>{html.escape(caption)}</figcaption>\n</figure>"
        for kind, caption, ys in curves
    )
    return "\n".join(['<div class="opdsl-plot">', *panels, "</div>"])


def _panel(xs: Sequence[float], ys: Sequence[float], label: str, discrete: bool) -> str:
    ys = [y if abs(y) < 1e300 else math.nan for y in ys]
    across = _Axis(xs[0], xs[-1], _LEFT, _RIGHT)
    up = _Axis(*_visible_range(ys), _BOTTOM, _TOP)
    box = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    parts = [f'<svg {box} role="img" aria-label="Plot of {label}">']
    for value, x in across.ticks():
        parts.append(f'<path class="{"grid" if value else "axis"}" d="M{x} {_TOP}V{_BOTTOM}"/>')
        parts.append(f'<text x="{x}" y="{_BOTTOM + 16}" text-anchor="middle">{_tick(value)}</text>')
    for value, y in up.ticks():
        parts.append(f'<path class="{"grid" if value else "axis"}" d="M{_LEFT} {y}H{_RIGHT}"/>')
        parts.append(
            f'<text x="{_LEFT - 6}" y="{y}" dy="4" text-anchor="end">{_tick(value)}</text>'
        )

    # An inner viewport cuts off what leaves the panel, and spares the width of a dot.
    x, y, width, height = _LEFT - 3, _TOP, _RIGHT - _LEFT + 6, _BOTTOM - _TOP
    parts.append(
        f'<svg x="{x}" y="{y}" width="{width}" height="{height}" '
        f'viewBox="{x} {y} {width} {height}">'
    )
    points = [(across.place(x), y if y != y else up.place(y)) for x, y in zip(xs, ys, strict=True)]
    for run in _runs(points, discrete):
        if len(run) == 1:
            parts.append(f'<circle class="dot" cx="{run[0][0]}" cy="{run[0][1]}" r="2.5"/>')
        else:
            path = " ".join(f"{x},{y}" for x, y in _corners(run))
            parts.append(f'<polyline class="curve" points="{path}"/>')
    return "\n".join([*parts, "</svg></svg>"])


def _tick(value: float) -> str:
    return f"{value:.4g}".replace("-", "\N{MINUS SIGN}")


def _visible_range(ys: Sequence[float]) -> tuple[float, float]:
    """All the values, unless a pole would flatten the rest of the curve."""
    finite = sorted(y for y in ys if y == y) or [0.0]
    low, high = finite[0], finite[-1]
    inner_low, inner_high = finite[len(finite) // 25], finite[-1 - len(finite) // 25]
    if 0 < 4 * (inner_high - inner_low) < high - low:
        low, high = inner_low, inner_high
    size = max(abs(low), abs(high))
    margin = (high - low) * 0.08 if high - low > max(1e-9 * size, 1e-200) else max(1, size / 2)
    return low - margin, high + margin


def _runs(points: Sequence[_Point], discrete: bool) -> Iterator[list[_Point]]:
    """The stretches with no gap and no jump. A jump is a step unlike its neighbours."""
    steps = [0.0, *(b[1] - a[1] for a, b in itertools.pairwise(points)), 0.0]
    run: list[_Point] = []
    for index, point in enumerate(points):
        step = steps[index]
        beside = [steps[i] for i in (index - 1, index + 1) if 0 < i < len(points)]
        jump = abs(step) > 6 and any(other / step < 0.15 for other in beside)
        if run and (discrete or jump or math.isnan(step)):
            yield run
            run = []
        if not math.isnan(point[1]):
            run.append(point)
    if run:
        yield run


def _corners(run: list[_Point]) -> list[_Point]:
    """`run` without the points that lie on a straight line, to within the rounding."""
    kept = [run[0]]
    for (x, y), (next_x, next_y) in itertools.pairwise(run[1:]):
        last_x, last_y = kept[-1]
        if abs(last_y + (next_y - last_y) * (x - last_x) / (next_x - last_x) - y) > 0.06:
            kept.append((x, y))
    return [*kept, run[-1]]
