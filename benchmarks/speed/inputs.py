"""Inputs of the speed benchmarks. Only the bones are real."""

from functools import cache
from itertools import count

import cv2
import numpy as np
import polars as pl
import trimesh

from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.sheets import Design, Sheet
from benchmarks.learn_sets import get_reference_directory
from tests.support.calls import build_zip
from tests.support.meshes import build_mesh
from tests.support.page_files import VARIANTS, encode_pages

HIP, PUBIC_BONE = "whole-bones/z001_R.ply", "pubic-bones/z009_L.stl"
unique_names = (f"n{number}" for number in count())


def write_files(directory, contents):
    """Write `contents`, a list of bytes, to a new subdirectory, and return their paths in order."""
    (subdirectory := directory / next(unique_names)).mkdir()
    paths = [subdirectory / f"{index:04}.jpg" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


@cache
def generate_scan(index, dpi=200):
    design = Design(("form", "table", "letter")[index % 3], 9000 + index)
    return Sheet.fill_randomly(design, np.random.default_rng([9, index])).draw(dpi)


@cache
def generate_photo(index, long_side=2000):
    """Return a JPEG photo of the sheet `generate_scan(index)`."""
    return simulate_photo(generate_scan(index), np.random.default_rng(index), PhotoSettings(long_side))


def encode_photo(variant, megapixels):
    photo = cv2.imdecode(np.frombuffer(generate_photo(0), np.uint8), cv2.IMREAD_GRAYSCALE)
    factor = (megapixels * 1e6 / photo.size) ** 0.5
    return VARIANTS[variant](cv2.resize(photo, None, fx=factor, fy=factor))


def encode_scan(index):
    return VARIANTS["jpeg"](generate_scan(index))


def encode_document(page_count):
    return encode_pages([generate_scan(index) for index in range(page_count)], "PDF", resolution=200)


@cache
def load_subdivided_bone(name, triangle_count):
    """Subdivide the reference mesh `name`, then split random triangles in three up to `triangle_count`."""
    mesh = trimesh.load_mesh(get_reference_directory() / name)
    while 3 * len(mesh.faces) < triangle_count:
        mesh = mesh.subdivide()
    split_count = max(triangle_count - len(mesh.faces), 0) // 2
    is_split = np.random.default_rng(9).permutation(len(mesh.faces)) < split_count
    centers = len(mesh.vertices) + np.cumsum(is_split) - 1
    a, b, c = mesh.faces.T
    parts = np.array([[a, b, np.where(is_split, centers, c)], [b, c, centers], [c, a, centers]])
    is_used = np.column_stack([np.ones_like(is_split), is_split, is_split])
    vertices = np.vstack([mesh.vertices, mesh.vertices[mesh.faces[is_split]].mean(axis=1)])
    return build_mesh(vertices, parts.transpose(2, 0, 1)[is_used])


class GammaDataset:
    """Records of 100 gamma values, whose class depends on both shape and scale."""

    def __init__(self, record_count):
        rng = np.random.default_rng([9, record_count])
        shape, scale = rng.uniform(1, 6, record_count), rng.uniform(0.5, 2, record_count)
        self.name = f"gamma-{record_count}"
        self.values = rng.gamma(shape[:, None], scale[:, None], (record_count, 100)).round(4)
        scores = shape + 2 * np.sin(3 * scale) + rng.normal(0, 0.4, record_count)
        self.targets = np.where(scores > 3, "high", "low")
        ids = np.arange(record_count)
        values = pl.DataFrame({"record": ids.repeat(100), "value": self.values.ravel()})
        self.table = values.write_csv().encode()
        labels = pl.DataFrame({"record": ids, "target": self.targets}).write_csv()
        self.archive = build_zip({"labels.csv": labels, "values.csv": self.table})


generate_gamma_dataset = cache(GammaDataset)


@cache
def generate_mixed_table(row_count):
    """Return a CSV of a numeric target, 20 numeric columns and a column of 12 categories."""
    rng = np.random.default_rng([9, row_count])
    features, categories = rng.normal(size=(20, row_count)).round(4), rng.integers(12, size=row_count)
    targets = features[0] + np.sin(2 * features[1]) + categories / 6 + rng.normal(0, 0.3, row_count)
    columns = {f"x{index}": column for index, column in enumerate(features)}
    columns |= {"site": np.array([*"abcdefghijkl"])[categories], "target": targets.round(4)}
    return pl.DataFrame(columns).write_csv().encode()


def generate_series(length, seed=9):
    """Return a noisy series with a trend and a season of 12 steps."""
    steps = np.arange(length)
    noise = np.random.default_rng(seed).normal(0, 2, length)
    return (100 + 50 * steps / length + 10 * np.sin(steps * np.pi / 6) + noise).round(2).tolist()
