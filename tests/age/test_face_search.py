import numpy as np
import pytest
import trimesh

from app.age.geometry.bone import load_bone
from app.age.geometry.settings import MeshSettings
from app.age.scans import describe_face
from app.core.errors import InvalidInput
from app.formats.meshes.options import ScanOptions
from tests.support.hips import add_furrows, draw_random_pose, find_other_sites, load_hips, trim_mesh
from tests.support.meshes import (
    SURFACE_PRESERVING_TRANSFORMS,
    VERTEX_PRESERVING_TRANSFORMS,
    ScanFixture,
    build_mesh,
    close_holes,
    generate_bone_mesh,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def load(tmp_path):
    def load_scan(scan, **options):
        scan = scan if isinstance(scan, ScanFixture) else ScanFixture(scan, side=None)
        (tmp_path / "scan").write_bytes(scan.export_bytes())
        return load_bone(tmp_path / "scan", ScanOptions.parse(scan.build_query() | options), MeshSettings())

    return load_scan


@pytest.fixture(scope="module")
def hips_by_person(reference_data):
    return {hip.person: hip for hip in load_hips(reference_data)}


@pytest.fixture(scope="module")
def hips(hips_by_person):
    return list(hips_by_person.values())[::5]


def get_face(bone):
    return describe_face(bone.symphysis, bone.options)


def assert_same_samples(actual, expected, tolerance):
    """Assert that each sample's mean difference is within `tolerance` times its range."""
    actual_samples = actual.measure().record.samples
    for name, sample in expected.measure().record.samples.items():
        assert np.abs(actual_samples[name].values - sample.values).mean() < tolerance * np.ptp(
            sample.values
        ), name


def trim_generated_mesh(mesh, face, axis, limit):
    """Keep the triangles whose coordinate along `axis`, from the center of `face`, is above `limit`."""
    return build_mesh(mesh.vertices, mesh.faces[(mesh.triangles_center - face.center) @ axis > limit])


def test_face_samples_are_invariant_to_export_and_triangulation(load, rng):
    mesh = generate_bone_mesh(edge_mm=1.0)
    expected = load(ScanFixture(mesh))
    for transform in (VERTEX_PRESERVING_TRANSFORMS | SURFACE_PRESERVING_TRANSFORMS).values():
        assert_same_samples(load(transform(mesh, "right", rng)), expected, 0.015)


def test_cap_and_unwelded_vertices_do_not_change_face_samples(load, rng):
    mesh = generate_bone_mesh(edge_mm=1.0)
    corners = (mesh.triangles - mesh.centroid).reshape(-1, 3)
    unwelded = build_mesh(
        corners + rng.normal(0, 2e-6, corners.shape), np.arange(len(corners)).reshape(-1, 3)
    )
    for scan in (close_holes(mesh), unwelded):
        assert_same_samples(load(scan), load(mesh), 0.015)


def test_face_alone_is_located(load):
    mesh = generate_bone_mesh(edge_mm=1.0)
    face = get_face(load(mesh))
    alone = get_face(load(trim_generated_mesh(mesh, face, face.normal, -2)))
    assert np.linalg.norm(np.subtract(alone.center, face.center)) < 1 and alone.side is None


def test_half_face_is_rejected_as_incomplete(load):
    mesh = generate_bone_mesh(edge_mm=1.0)
    long_axis = np.linalg.svd(mesh.vertices - mesh.centroid, full_matrices=False)[2][0]
    with pytest.raises(InvalidInput, match="too little of the symphyseal face remains"):
        load(trim_generated_mesh(mesh, get_face(load(mesh)), long_axis, 0))


def test_face_center_is_in_file_coordinates_for_any_side_and_units(load):
    mesh = generate_bone_mesh(edge_mm=1.0)
    expected = get_face(load(mesh))
    actual = get_face(load(ScanFixture(mesh.copy().apply_scale(0.1), "left", "cm")))
    np.testing.assert_allclose(10 * np.array(actual.center), expected.center, atol=0.3)
    assert np.dot(actual.normal, expected.normal) > 0.99


def test_crop_chooses_between_two_bones(load):
    meshes = [generate_bone_mesh(edge_mm=1.0, seed=seed) for seed in (1, 2)]
    for mesh in meshes:
        center = get_face(load(mesh)).center
        actual = get_face(load(meshes[0] + meshes[1], crop=",".join(map(str, [*center, 28]))))
        np.testing.assert_allclose(actual.center, center, atol=0.3)


def test_other_site_measures_whole_scan(load):
    bone = load(trimesh.creation.icosphere(3, 15), site="Auricular surface")
    assert bone.symphysis is None and bone.facts["site"] == "auricular surface"


def test_face_and_side_are_found_on_whole_hips_in_random_poses(load, hips, rng):
    for hip in hips:
        apply_pose = draw_random_pose(rng)
        face = get_face(load(build_mesh(apply_pose(hip.mesh.vertices), hip.mesh.faces)))
        assert np.linalg.norm(face.center - apply_pose(hip.face_center)) < 8 and face.side == hip.side


def test_trim_does_not_change_face_samples(load, hips, rng):
    mesh = add_furrows(hips[1], 30, rng)
    whole = load(mesh)
    for radius_mm in (22, 32):
        assert_same_samples(load(trim_mesh(mesh, hips[1].face_center, radius_mm)), whole, 0.02)


@pytest.mark.parametrize("person", ["z013", "z035"], ids=["rounded edge", "broad bevel"])
def test_narrow_face_is_same_for_any_trim_pose_and_mark(load, hips_by_person, rng, person):
    hip = hips_by_person[person]
    expected = get_face(load(hip.mesh))
    assert np.linalg.norm(expected.center - hip.face_center) < 3.5
    for radius_mm in (22, 23, 24, 25, 26, 28, 32):
        mesh, apply_pose = trim_mesh(hip.mesh, hip.face_center, radius_mm), draw_random_pose(rng)
        bone = load(build_mesh(apply_pose(mesh.vertices), mesh.faces))
        center, tip = apply_pose([expected.center, np.add(expected.center, expected.normal)])
        assert np.linalg.norm(get_face(bone).center - center) < 0.3 and bone.symphysis.alternative is None
        assert get_face(bone).normal @ (tip - center) > np.cos(np.radians(1))
    marked = get_face(load(hip.mesh, face=",".join(map(str, expected.center))))
    assert np.dot(marked.normal, expected.normal) > np.cos(np.radians(1))


def test_other_anatomy_is_rejected(load, hips, reference_data):
    scans = [
        trim_mesh(hips[0].mesh, point, 30)
        for points in find_other_sites(hips[0]).values()
        for point in points
    ]
    for scan in (*scans, trimesh.load_mesh(reference_data / "whole-bones" / "auricular-surface.ply")):
        with pytest.raises(InvalidInput) as raised:
            load(scan)
        assert raised.value.code == "not_a_symphysis"
