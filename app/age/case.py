"""What a request says about one person: scans, scored traits, sex, population and phase."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from app.age.phases import PhaseRange, Sex, get_phase_range, parse_sex
from app.age.schemas import SCAN_FIELDS, AgeQuery
from app.api.multipart import MultipartForm, Upload
from app.core.errors import InvalidInput, error_field_context
from app.formats.meshes.options import ScanOptions

type Trait = float | str | bool | None
PHASE_NAMES = ("phase", "suchey_brooks", "suchey_brooks_phase")
# These describe the case in the report, so they are accepted whether or not the model uses them.
DESCRIPTIVE_NAMES = ("sex", "population", *PHASE_NAMES)


@dataclass(frozen=True)
class CaseScan:
    field: str
    upload: Upload
    options: ScanOptions


@dataclass(frozen=True)
class AgeCase:
    scans: list[CaseScan]
    # The `features` part, with names in lower case.
    features: Mapping[str, Trait]
    sex: Sex | None
    population: str | None
    phase: PhaseRange | None

    @property
    def trait_names(self) -> set[str]:
        return self.features.keys() - set(DESCRIPTIVE_NAMES)


def parse_case(query: AgeQuery, form: MultipartForm) -> AgeCase:
    if "mesh" in form.files and len(form.files) > 1:
        raise InvalidInput("mesh: send either `mesh`, or `left` and `right`.")
    for field in SCAN_FIELDS[1:]:
        if field not in form.files and any(
            getattr(query, f"{field}_{name}") for name in ("crop", "face", "exclude")
        ):
            raise InvalidInput(f"{field}: missing, but the query has options for it.")
    scans = [
        CaseScan(field, form.files[field], query.parse_options(field))
        for field in SCAN_FIELDS
        if field in form.files
    ]
    with error_field_context("features"):
        features = _parse_features(form.fields.get("features") or "{}")

    def collect_values(parameter: str | None, *names: str) -> list[str]:
        values = (parameter, *(features.get(name) for name in names))
        return [
            f"{value:g}" if isinstance(value, float) else str(value)
            for value in values
            if value not in (None, "")
        ]

    sexes = {parse_sex(text) for text in collect_values(query.sex, "sex")}
    sex = next(iter(sexes), None)
    phases = [get_phase_range(text, sex) for text in collect_values(query.phase, *PHASE_NAMES)]
    if len(sexes) > 1 or len({phase.phase for phase in phases}) > 1:
        raise InvalidInput(f"{'sex' if len(sexes) > 1 else 'phase'} is given twice, with different values.")
    population = next(iter(collect_values(None, "population")), None)
    return AgeCase(scans, features, sex, population, next(iter(phases), None))


def _parse_features(text: str) -> dict[str, Trait]:
    try:
        features = json.loads(text.removeprefix("\ufeff"), parse_int=float, parse_constant=lambda _: None)
        json.dumps(features, ensure_ascii=False, allow_nan=False).encode()
    except ValueError, RecursionError:
        features = None
    if not isinstance(features, dict) or any(isinstance(value, list | dict) for value in features.values()):
        raise InvalidInput(
            'must be a JSON object of numbers, text and null, such as {"TO": 3, "sex": "female"}.'
        )
    by_name = {name.strip().lower(): value for name, value in features.items()}
    if len(by_name) < len(features):
        raise InvalidInput("has one name twice, in different cases.")
    return by_name
