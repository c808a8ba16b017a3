"""Closed intervals of parameters or noise terms."""

from dataclasses import dataclass

from app.core.records import Float64Array


@dataclass(frozen=True)
class Intervals:
    lower: Float64Array
    upper: Float64Array

    @property
    def midpoint(self) -> Float64Array:
        return (self.lower + self.upper) / 2

    @property
    def half_width(self) -> Float64Array:
        return (self.upper - self.lower) / 2
