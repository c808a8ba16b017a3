"""The real hip bones of the reference data, and crops and generated furrows on them."""

import csv
from dataclasses import dataclass

import numpy as np
import trimesh
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from app.formats.meshes.triangles import Mesh
from tests.support.meshes import build_mesh

MIN_AGE, MAX_AGE, MAX_FURROW_DEPTH_MM = 20, 80, 1.2


@dataclass(frozen=True)
class Hip:
    """A hip bone in the CT scanner's frame, where z points up."""

    person: str
    side: str
    mesh: trimesh.Trimesh
    face_center: np.ndarray

    @property
    def directions(self):
        """The rows are lateral, anterior and superior."""
        offset = np.sign(self.face_center - self.mesh.centroid)
        return np.diag([-offset[0], offset[1], 1])


def load_hips(reference_directory):
    directory = reference_directory / "whole-hips"
    return [
        Hip(
            row["group"],
            row["side"],
            trimesh.load_mesh(directory / row["mesh"]),
            np.array(row["face_center"].split(), float),
        )
        for row in csv.DictReader((directory / "labels.csv").read_text().splitlines())
    ]


def load_pubic_bones(reference_directory):
    """Return the person, side and mesh of both pubic bones of each person. Their x axis is transverse."""
    directory = reference_directory / "pubic-bones"
    return [
        (row["group"], row["side"], trimesh.load_mesh(directory / row["mesh"]))
        for row in csv.DictReader((directory / "labels.csv").read_text().splitlines())
    ]


def convert_mesh(mesh):
    """Return a trimesh mesh as the product's readers would."""
    return Mesh(mesh.vertices.T.astype(np.float32, order="C"), mesh.faces.T.astype(np.int32, order="C"))


def trim_mesh(mesh, center, radius_mm):
    trimmed = build_mesh(
        mesh.vertices, mesh.faces[np.linalg.norm(mesh.triangles_center - center, axis=1) < radius_mm]
    )
    trimmed.remove_unreferenced_vertices()
    return trimmed


def stretch_mesh(mesh, center, rng):
    """Scale `mesh` about `center` by 0.88 to 1.12 along three random axes."""
    axes = Rotation.random(rng=rng).as_matrix()
    matrix = axes @ np.diag(rng.uniform(0.88, 1.12, 3)) @ axes.T
    return build_mesh((mesh.vertices - center) @ matrix + center, mesh.faces)


def cut_holes(mesh, center, rng):
    """Remove 12 patches, 2 to 6 mm across, within 30 mm of `center`, as where a scanner had no view."""
    centers = mesh.triangles_center
    holes = rng.choice(centers[np.linalg.norm(centers - center, axis=1) < 30], 12)
    is_kept = (np.linalg.norm(centers[:, None] - holes, axis=2) > rng.uniform(1, 3, len(holes))).all(axis=1)
    return build_mesh(mesh.vertices, mesh.faces[is_kept])


def draw_random_pose(rng):
    """Return a function that applies one random rotation and translation to points."""
    rotation, translation = Rotation.random(rng=rng), rng.uniform(-300, 300, 3)
    return lambda points: rotation.apply(np.array(points)) + translation


def find_other_sites(hip):
    """Return points on the iliac crest, the ischium and the acetabulum, as lists by site."""
    vertices, middle = np.array(hip.mesh.vertices), hip.mesh.centroid[2]
    ilium = vertices[vertices[:, 2] > middle + 10]
    ischium = vertices[
        (vertices[:, 2] < middle - 40) & (np.linalg.norm(vertices - hip.face_center, axis=1) > 55)
    ]

    def find_extremes(points, directions):
        return list(points[(points @ (np.array(directions) @ hip.directions).T).argmax(axis=0)])

    # The normals of the socket meet at the center of the femoral head, about 25 mm away.
    heads = (vertices + 25 * hip.mesh.vertex_normals)[vertices[:, 2] < middle]
    head = heads[KDTree(heads).query_ball_point(heads, 4, return_length=True).argmax()]
    return {
        "iliac crest": find_extremes(
            ilium, [(0, 1, 0.1), (0.3, 0.7, 1), (1, 0, 0.6), (0, 0, 1), (0, -1, 1), (0, -1, 0)]
        ),
        "ischium": find_extremes(ischium, [(0, 0, -1), (0, -1, -0.7), (-1, -0.3, -1)]),
        "acetabulum": [head, vertices[np.linalg.norm(vertices - head, axis=1).argmin()]],
    }


def add_furrows(hip, age, rng):
    """Return the hip with a finer pubis and transverse furrows on its face, which fade with `age`."""
    vertices, faces = np.array(hip.mesh.vertices), np.array(hip.mesh.faces)
    mesh = build_mesh(*trimesh.remesh.subdivide(vertices, faces))
    offsets = mesh.vertices - hip.face_center
    lateral, anterior, superior = hip.directions
    on_face = ((mesh.vertex_normals @ -lateral - 0.5) / 0.3).clip(0, 1) * (
        (24 - np.linalg.norm(offsets, axis=1)) / 6
    ).clip(0, 1)
    phases = 2 * np.pi * (offsets @ (0.7 * anterior + 0.7 * superior) / rng.uniform(4.5, 5.5) + rng.random())
    heights = MAX_FURROW_DEPTH_MM / 2 * (MAX_AGE - age) / (MAX_AGE - MIN_AGE) * on_face * np.sin(phases)
    return build_mesh(mesh.vertices + heights[:, None] * mesh.vertex_normals, mesh.faces)
