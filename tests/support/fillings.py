"""Scans and photos of the fillings of one generated form."""

import io
from functools import cache

import numpy as np
from PIL import Image

from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.scanner import ScannerSettings, simulate_scan
from app.synthetic.pages.sheets import Design, Sheet

DPI = 150


@cache
def draw_filling(number, changed_field=None):
    sheet = Sheet.fill_randomly(Design("form", 0), np.random.default_rng(number))
    return (sheet if changed_field is None else sheet.replace_entry(changed_field, 7)).draw(DPI)


@cache
def scan_filling(number, changed_field=None, skew_degrees=0.3):
    settings = ScannerSettings(skew_degrees=skew_degrees)
    return simulate_scan(draw_filling(number, changed_field), DPI, np.random.default_rng(number), settings)


@cache
def photograph_filling(number, rotation_degrees=3):
    settings = PhotoSettings(rotation_degrees=rotation_degrees)
    return simulate_photo(draw_filling(number), np.random.default_rng(number), settings)


def join_pages(*files):
    """Return the image `files` as the pages of one TIFF."""
    first, *others = (Image.open(io.BytesIO(file)) for file in files)
    first.save(output := io.BytesIO(), "TIFF", save_all=True, append_images=others)
    return output.getvalue()
