"""The axis scale of the report's charts."""

import math
from collections.abc import Iterable, Sequence


class Axis:
    """Maps `values` onto the SVG coordinates `start` to `end`. `widen` extends both ends to ticks."""

    def __init__(
        self, values: Sequence[float], start: float, end: float, max_steps: int, *, widen: bool = True
    ) -> None:
        low, high = min(values), max(values)
        if high - low < 1e-6:
            low, high = low - 0.5, high + 0.5
        power = 10 ** math.floor(math.log10((high - low) / max_steps))
        step = next(
            power * factor for factor in (1, 2, 5, 10, 20) if power * factor * max_steps >= high - low
        )
        ticks = [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
        self._low: float = ticks[0] if widen else low
        self._high: float = ticks[-1] if widen else high
        self.ticks: list[float] = [tick for tick in ticks if self._low <= tick <= self._high]
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        fraction = (value - self._low) / (self._high - self._low)
        return round(self._start + fraction * (self._end - self._start), 1)

    def format_points(self, xs: Iterable[float], y_axis: Axis, ys: Iterable[float]) -> str:
        """Return the `points` attribute of an SVG polyline or polygon."""
        return " ".join(f"{self(x)},{y_axis(y)}" for x, y in zip(xs, ys, strict=True))
