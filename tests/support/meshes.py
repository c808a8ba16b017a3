"""Mesh transforms that must not change an estimate. They use trimesh, so they share no code with `app`."""

import io
from dataclasses import dataclass

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from app.age.geometry.bone import load_bone
from app.age.geometry.settings import REGION_SAMPLES, MeshSettings
from app.formats.meshes.options import ScanOptions
from app.synthetic.bones import generate_bone_stl

FORMATS = {
    "binary STL": {"file_type": "stl"},
    "ASCII STL": {"file_type": "stl_ascii"},
    "binary PLY": {"file_type": "ply"},
    "ASCII PLY": {"file_type": "ply", "encoding": "ascii"},
    "OBJ": {"file_type": "obj"},
}
SCENE_FORMATS = {name: {"file_type": name.lower()} for name in ("OFF", "GLB", "3MF")}


def build_mesh(vertices, faces):
    return trimesh.Trimesh(vertices, faces, process=False)


def generate_bone_mesh(age=30, **options):
    return trimesh.load_mesh(io.BytesIO(generate_bone_stl(age, **options)), file_type="stl")


def export_mesh(mesh, file_format="binary STL"):
    data = mesh.export(**(FORMATS | SCENE_FORMATS)[file_format])
    return data.encode() if isinstance(data, str) else data


@dataclass(frozen=True)
class ScanFixture:
    mesh: trimesh.Trimesh
    side: str = "right"
    units: str = "mm"
    file_format: str = "binary STL"

    def export_bytes(self):
        return export_mesh(self.mesh, self.file_format)

    def build_query(self):
        return {"side": self.side, "units": self.units}

    def load_bone(self, directory, crop=None, samples=REGION_SAMPLES["scan"]):
        path = directory / "scan"
        path.write_bytes(self.export_bytes())
        return load_bone(
            path,
            ScanOptions.parse({**self.build_query(), "crop": crop}),
            MeshSettings(region="scan", samples=samples),
        )


def apply_random_pose(mesh, rng):
    return build_mesh(Rotation.random(rng=rng).apply(mesh.vertices) + rng.uniform(-500, 500, 3), mesh.faces)


def mirror_scan(mesh, side, *, rewound):
    faces = mesh.faces[:, ::-1] if rewound else mesh.faces
    return ScanFixture(build_mesh(mesh.vertices * [1, -1, 1], faces), "left" if side == "right" else "right")


def randomize_winding(mesh, rng):
    faces = rng.permutation(mesh.faces)
    flipped = rng.random(len(faces)) < 0.5
    return build_mesh(mesh.vertices, np.where(flipped[:, None], faces[:, ::-1], faces))


def subdivide_half(mesh, rng):
    """Split each triangle of one half into three at a random interior point."""
    selected = mesh.triangles_center[:, 0] > mesh.centroid[0]
    inner = (rng.dirichlet([2, 2, 2], selected.sum())[:, :, None] * mesh.triangles[selected]).sum(axis=1)
    new = len(mesh.vertices) + np.arange(len(inner))
    a, b, c = mesh.faces[selected].T
    parts = [np.column_stack([*edge, new]) for edge in ((a, b), (b, c), (c, a))]
    return build_mesh(np.vstack([mesh.vertices, inner]), np.vstack([mesh.faces[~selected], *parts]))


def add_debris(mesh, rng):
    """Add near and distant fragments, and zero-area triangles, some of which connect to a fragment."""
    offsets = [mesh.centroid + distance * rng.normal(size=3) for distance in (5, 20, 100, 5000)]
    whole = trimesh.util.concatenate(
        [mesh, *(trimesh.creation.icosphere(1).apply_translation(o) for o in offsets)]
    )
    ends = rng.integers(len(whole.vertices), size=(200, 2))
    ends[0] = 0, len(whole.vertices) - 1
    return build_mesh(whole.vertices, np.vstack([whole.faces, ends[:, [0, 0, 1]]]))


def close_holes(mesh):
    """Close each hole with a triangle fan, as scanning software does to make a mesh watertight."""
    edges = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)]
    vertices, faces = [mesh.vertices], [mesh.faces]
    for hub, outline in enumerate(trimesh.graph.connected_components(edges), start=len(mesh.vertices)):
        start, end = edges[np.isin(edges[:, 0], outline)].T
        vertices.append(mesh.vertices[outline].mean(axis=0))
        faces.append(np.column_stack([end, start, np.full(len(start), hub)]))
    return build_mesh(np.vstack(vertices), np.vstack(faces))


def add_noise(mesh, rng, deviation_mm):
    return build_mesh(mesh.vertices + rng.normal(0, deviation_mm, mesh.vertices.shape), mesh.faces)


def add_ripples(mesh, depth_mm, rng, wavelength_mm=5.0):
    """Add three orthogonal waves with the combined variance of one wave `depth_mm` from crest to trough."""
    along = mesh.vertices @ Rotation.random(rng=rng).as_matrix()
    heights = depth_mm / 2 * np.sin(2 * np.pi * along / wavelength_mm).sum(axis=1) / np.sqrt(3)
    return build_mesh(mesh.vertices + heights[:, None] * mesh.vertex_normals, mesh.faces)


def _build_unit_transform(units, mm_per_unit):
    return lambda mesh, side, _: ScanFixture(build_mesh(mesh.vertices / mm_per_unit, mesh.faces), side, units)


def _build_format_transform(name):
    return lambda mesh, side, rng: ScanFixture(apply_random_pose(mesh, rng), side, file_format=name)


# Each transform takes a mesh, its side and a random generator, and returns a `ScanFixture`.
VERTEX_PRESERVING_TRANSFORMS = {
    **{f"rotated, shifted, as {name}": _build_format_transform(name) for name in FORMATS},
    "mirrored, side swapped": lambda mesh, side, _: mirror_scan(mesh, side, rewound=True),
    "mirrored, winding not reversed": lambda mesh, side, _: mirror_scan(mesh, side, rewound=False),
    "in cm": _build_unit_transform("cm", 10),
    "in m": _build_unit_transform("m", 1000),
    "in inches": _build_unit_transform("inches", 25.4),
    "winding inverted": lambda mesh, side, _: ScanFixture(
        build_mesh(mesh.vertices, mesh.faces[:, ::-1]), side
    ),
    "winding mixed": lambda mesh, side, rng: ScanFixture(randomize_winding(mesh, rng), side),
    "fragments and zero-area triangles": lambda mesh, side, rng: ScanFixture(add_debris(mesh, rng), side),
}
SURFACE_PRESERVING_TRANSFORMS = {
    "four times the triangles": lambda mesh, side, _: ScanFixture(mesh.subdivide(), side),
    "one half retriangulated": lambda mesh, side, rng: ScanFixture(subdivide_half(mesh, rng), side),
}


def resample_mesh(mesh, spacing_mm):
    """Triangulate the surface again, on one of its points from each cell of a grid of `spacing_mm`."""
    fine = mesh.subdivide().subdivide()
    cells = np.floor(fine.vertices / spacing_mm).astype(int)
    _, representatives, indices = np.unique(cells @ [1, 2**20, 2**40], return_index=True, return_inverse=True)
    faces = indices[fine.faces]
    return build_mesh(fine.vertices[representatives], faces[(faces != faces[:, [1, 2, 0]]).all(axis=1)])
