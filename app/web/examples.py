"""Generated example files for the web pages, created on first request."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from fastapi import APIRouter, Request
from fastapi.responses import FileResponse

from app.api.bodies import get_temp_directory
from app.api.dependencies import PoolDep
from app.auth.dependencies import require_scope
from app.core.errors import NotFound

router = APIRouter(prefix="/v1", dependencies=[require_scope("predict")], include_in_schema=False)

_FORM_SEED = 3
_PERSON_COUNT = 40
_AGE_YEARS = 34


def _write_page(target: Path, *, photographed: bool = False, change: str | None = None) -> None:
    from app.synthetic.pages.phone import PhotoSettings, simulate_photo
    from app.synthetic.pages.scanner import ScannerSettings, simulate_scan
    from app.synthetic.pages.sheets import DPI, Design, Sheet, draw_seed

    rng = np.random.default_rng(_FORM_SEED)
    design = Design("form", _FORM_SEED)
    sheet = Sheet.fill_randomly(design, rng)
    if change == "one field":
        filled = [index for index, entry in enumerate(sheet.entries) if entry is not None]
        sheet = sheet.replace_entry(filled[1], draw_seed(rng))
    elif change == "every field":
        sheet = Sheet.fill_randomly(design, rng)
    photo_settings = PhotoSettings(rotation_degrees=-6, tilt_degrees=12, curl=0.4, long_side=2400)
    page = sheet.draw()
    target.write_bytes(
        simulate_photo(page, rng, photo_settings)
        if photographed
        else simulate_scan(page, DPI, rng, ScannerSettings())
    )


def _write_bone(target: Path) -> None:
    from app.synthetic.bones import generate_bone_stl

    target.write_bytes(generate_bone_stl(_AGE_YEARS, side="right"))


def _write_collection(target: Path) -> None:
    from app.synthetic.bones import write_bones

    directory = target.with_suffix("")
    write_bones(directory, _PERSON_COUNT)
    shutil.make_archive(str(directory), "zip", directory)


# Each writer imports its generator lazily, so that the API process starts without them.
_WRITERS: dict[str, Callable[[Path], None]] = {
    "example-photo.jpg": partial(_write_page, photographed=True),
    "example-scan.jpg": _write_page,
    "example-altered.jpg": partial(_write_page, change="one field"),
    "example-other.jpg": partial(_write_page, change="every field"),
    "example-bone.stl": _write_bone,
    "example-bones.zip": _write_collection,
}


def _create_example(target: Path) -> None:
    if target.exists():
        return
    with tempfile.TemporaryDirectory(dir=target.parent) as directory:
        partial_path = Path(directory, target.name)
        _WRITERS[target.name](partial_path)
        partial_path.replace(target)


@router.get("/examples/{name}")
async def get_example(name: str, request: Request, pool: PoolDep) -> FileResponse:
    if name not in _WRITERS:
        raise NotFound(f"There is no such example. These exist: {', '.join(_WRITERS)}.")
    target = get_temp_directory(request) / name
    if not target.exists():
        await pool.run(_create_example, target)
    return FileResponse(target)
