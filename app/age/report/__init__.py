"""The case report: one HTML file with no script and no external resource, to be printed and signed."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import PurePosixPath

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from app.age import density
from app.age.report.charts import Axis
from app.age.schemas import AgeResponse
from app.registry.repository import ModelRepository

_FOOTER_CHARACTERS = 30
_MAX_FILENAME_CHARACTERS = 60


def render_report(
    models: ModelRepository, result: AgeResponse, case: str, fields: Mapping[str, str], request_id: str | None
) -> str:
    """Render `result` with the case reference `case` and the `condition` and `notes` in `fields`."""
    lineage = models.get_version(f"{result.model.name}@{result.model.version}") if result.model else None
    slices = lineage.card.reference.slices if lineage else {}
    return _load_template().render(
        result=result,
        lineage=lineage,
        card=lineage and lineage.card,
        slices={name.lower(): counts for name, counts in slices.items()},
        case=case,
        # Page footers are CSS, where HTML escaping does not apply.
        case_in_css="".join(f"\\{ord(character):06x}" for character in case[:_FOOTER_CHARACTERS]),
        condition=fields.get("condition", ""),
        notes=fields.get("notes", ""),
        request_id=request_id,
        issued=datetime.now(UTC),
    )


def build_report_filename(case: str, result: AgeResponse) -> str:
    """Name the report after the case, or else after the scan, in characters that every file system allows."""
    name = case or (PurePosixPath(result.scans[0].filename).stem if result.scans else "")
    stem = "-".join(re.findall(r"\w+", name))[:_MAX_FILENAME_CHARACTERS]
    return f"{stem or 'age'}-report.html"


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(Axis=Axis, release=version("samplewise"), density=density)
    return environment.get_template("report.html")
