"""Scan options that a mesh file does not contain: side, units and crop."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal, Self

from app.core.errors import InvalidInput
from app.formats.meshes.sites import parse_site
from app.formats.meshes.triangles import MAX_COORDINATE

Side = Literal["left", "right"]
MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "inches": 25.4}
_SIDES: dict[str, Side] = {"left": "left", "l": "left", "right": "right", "r": "right"}
_UNIT_SPELLINGS = {
    "mm": ("", "mm", "millimetre", "millimetres", "millimeter", "millimeters"),
    "cm": ("cm", "centimetre", "centimetres", "centimeter", "centimeters"),
    "m": ("m", "metre", "metres", "meter", "meters"),
    "inches": ("in", "inch", "inches"),
}


@dataclass(frozen=True)
class Crop:
    """A sphere in the file's coordinates and units."""

    center: tuple[float, float, float]
    radius: float

    @classmethod
    def parse(cls, text: str, name: str = "crop") -> Self:
        x, y, z, radius = _parse_numbers(text, name, "x,y,z,radius")
        if radius <= 0:
            raise InvalidInput(f"{name} is {text[:60]!r}; the radius must be positive")
        return cls((x, y, z), radius)

    def __str__(self) -> str:
        return ",".join(f"{number:.10g}" for number in (*self.center, self.radius))


def _parse_numbers(text: str, name: str, layout: str) -> list[float]:
    try:
        numbers = [float(token) for token in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != len(layout.split(",")) or not all(abs(number) <= MAX_COORDINATE for number in numbers):
        raise InvalidInput(f"{name} is {text[:60]!r}; give {layout} in the file's coordinates and units")
    return numbers


@dataclass(frozen=True)
class ScanOptions:
    side: Side | None = None
    units: str = "mm"
    crop: Crop | None = None
    # The center of the symphyseal face as the examiner marked it, which replaces the search.
    face: tuple[float, ...] | None = None
    # Damaged areas, which are not measured.
    exclude: tuple[Crop, ...] = ()
    site: str | None = None

    @classmethod
    def parse(cls, options: Mapping[str, str | None]) -> Self:
        """Parse query parameters or a row of labels.csv. An empty value selects the default."""
        side, units, crop, face, exclude, site = (
            (options.get(field.name) or "").strip().lower() for field in fields(cls)
        )
        if side and side not in _SIDES:
            raise InvalidInput(f"side is {side[:30]!r}; it must be left or right")
        unit = next((unit for unit, spellings in _UNIT_SPELLINGS.items() if units in spellings), None)
        if unit is None:
            raise InvalidInput(f"units is {units[:30]!r}; it must be mm, cm, m or inches")
        return cls(
            _SIDES.get(side),
            unit,
            Crop.parse(crop) if crop else None,
            tuple(_parse_numbers(face, "face", "x,y,z")) if face else None,
            tuple(Crop.parse(sphere, "exclude") for sphere in exclude.split(";") if sphere.strip()),
            parse_site(site),
        )
