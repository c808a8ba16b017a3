"""The published age ranges of the Suchey-Brooks phases of the pubic symphysis."""

from typing import Literal

from pydantic import BaseModel, Field

from app.core.errors import InvalidInput

Sex = Literal["female", "male"]
PHASES = ("I", "II", "III", "IV", "V", "VI")
PHASE_LEVEL = 0.95
_SOURCE = "Brooks and Suchey (1990), Human Evolution 5:227-238"
# The mean, standard deviation and 95% range in years, for each phase in order.
_STATISTICS: dict[Sex, tuple[tuple[float, float, int, int], ...]] = {
    "female": (
        (19.4, 2.6, 15, 24),
        (25.0, 4.9, 19, 40),
        (30.7, 8.1, 21, 53),
        (38.2, 10.9, 26, 70),
        (48.1, 14.6, 25, 83),
        (60.0, 12.4, 42, 87),
    ),
    "male": (
        (18.5, 2.1, 15, 23),
        (23.4, 3.6, 19, 34),
        (28.7, 6.5, 21, 46),
        (35.2, 9.4, 23, 57),
        (45.6, 10.4, 27, 66),
        (61.2, 12.2, 34, 86),
    ),
}
_SEXES: dict[str, Sex] = {"f": "female", "female": "female", "m": "male", "male": "male"}
_UNKNOWN_SEXES = ("", "?", "u", "unknown", "indeterminate", "undetermined")


class PhaseRange(BaseModel):
    phase: str = Field(description="`I` to `VI`.")
    sex: Sex | None = Field(description="If null, the range spans both sexes and the mean is their average.")
    mean_years: float
    standard_deviation_years: float | None
    low_years: int = Field(description="The lower end of the published 95% range.")
    high_years: int
    source: str

    @property
    def number(self) -> int:
        return PHASES.index(self.phase) + 1


def parse_sex(text: str) -> Sex | None:
    name = text.strip().lower()
    if name not in _SEXES and name not in _UNKNOWN_SEXES:
        raise InvalidInput(f"sex is {text[:30]!r}; it must be female, male or unknown")
    return _SEXES.get(name)


def find_phase(text: str) -> str | None:
    """Return the element of `PHASES` that `text` names with a Roman or an Arabic numeral."""
    name = text.strip().upper().removeprefix("PHASE").strip()
    return next((roman for number, roman in enumerate(PHASES, 1) if name in (roman, str(number))), None)


def get_phase_range(text: str, sex: Sex | None) -> PhaseRange:
    if (phase := find_phase(text)) is None:
        raise InvalidInput(f"phase is {text[:30]!r}; it must be a Suchey-Brooks phase, I to VI or 1 to 6")
    index = PHASES.index(phase)
    rows = [statistics[index] for each_sex, statistics in _STATISTICS.items() if sex in (None, each_sex)]
    means, deviations, lows, highs = zip(*rows, strict=True)
    return PhaseRange(
        phase=phase,
        sex=sex,
        mean_years=round(sum(means) / len(means), 2),
        standard_deviation_years=deviations[0] if sex else None,
        low_years=min(lows),
        high_years=max(highs),
        source=_SOURCE,
    )
