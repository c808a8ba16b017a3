import numpy as np
import pytest
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from app.age.geometry import EXTRACTOR
from app.age.geometry.surface import SAMPLE_SIZE, SCALES_MM
from app.age.geometry.topology import label_components
from app.core.errors import InvalidInput
from tests.support.meshes import (
    SURFACE_PRESERVING_TRANSFORMS,
    VERTEX_PRESERVING_TRANSFORMS,
    ScanFixture,
    add_debris,
    add_noise,
    apply_random_pose,
    build_mesh,
    close_holes,
    export_mesh,
    generate_bone_mesh,
)

QUANTILE_LEVELS = (np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def samples(tmp_path):
    def measure(scan, **options):
        record = scan.load_bone(tmp_path, **options).measure().record
        return {name: np.sort(sample.values) for name, sample in record.samples.items()}

    return measure


def build_face_patch(height, spacing=0.4):
    """Build an oval face of 32 by 14 mm that is wider at one end."""
    x, y = np.meshgrid(np.arange(-17, 17, spacing), np.arange(-9, 9, spacing), indexing="ij")
    first = np.arange(x.size).reshape(x.shape)[:-1, :-1].reshape(-1, 1)
    row = x.shape[1]
    faces = (first + np.array([0, row, row + 1, 0, row + 1, 1])).reshape(-1, 3)
    inside = np.hypot(x / 16, y / (7 + x / 12)).ravel() < 1
    mesh = build_mesh(
        np.stack([x, y, height(x, y)], axis=-1).reshape(-1, 3), faces[inside[faces].all(axis=1)]
    )
    mesh.remove_unreferenced_vertices()
    return mesh


def assert_samples_close(actual, expected, tolerance):
    """Assert that every value is within `tolerance` times its sample's range."""
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=tolerance * np.ptp(values), err_msg=name)


def assert_distances(actual, expected):
    """D2 is computed between 2.5 mm cells, which limits its accuracy at short distances."""
    errors = np.abs(actual - expected)
    assert errors[expected > 2.5].max() < 2.5 / 4 and errors.mean() < 0.1


SHAPES = {
    "with its body": lambda: generate_bone_mesh(edge_mm=1.2),
    "face alone": lambda: build_face_patch(lambda x, y: 0.3 * np.sin(1.3 * x) - y**2 / 40, 0.8),
    "closed": lambda: close_holes(generate_bone_mesh(edge_mm=1.2)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_samples_are_invariant_to_export_transforms(samples, rng, shape):
    mesh = SHAPES[shape]()
    expected = samples(ScanFixture(mesh))
    for transform in VERTEX_PRESERVING_TRANSFORMS.values():
        assert_samples_close(samples(transform(mesh, "right", rng)), expected, 0.003)
    del expected["d1"]
    for transform in SURFACE_PRESERVING_TRANSFORMS.values():
        assert_samples_close(samples(transform(mesh, "right", rng)), expected, 0.015)


def test_samples_are_invariant_to_side(samples):
    mesh = generate_bone_mesh(edge_mm=1.2)
    assert_samples_close(samples(ScanFixture(mesh, "left")), samples(ScanFixture(mesh, "right")), 0.003)


def test_samples_are_robust_to_scanner_noise(samples, rng):
    mesh = generate_bone_mesh(edge_mm=0.15)
    rough = add_noise(mesh, rng, 0.03)
    assert rough.area > 1.05 * mesh.area
    assert_samples_close(
        samples(ScanFixture(rough), samples=[]), samples(ScanFixture(mesh), samples=[]), 0.02
    )


def test_unaligned_d1_matches_published_equations(tmp_path):
    corners = [[0.0, 3, 4], [-0.0, 6, 8], [-1, 2, 2], [2000, 3000, 6000]]
    (tmp_path / "scan").write_bytes(export_mesh(build_mesh(corners, [[0, 1, 2], [0, 2, 3], [1, 1, 3]])))
    measurement = EXTRACTOR.measure({"mesh": tmp_path / "scan"}, {"side": "left"}, {"align": "none"})
    assert list(measurement.record.samples) == ["d1"]
    assert sorted(measurement.record.samples["d1"].values) == [-3, 5, 10, 7000]
    assert measurement.facts == {"triangles": 3}


def test_d1_is_scale_invariant_and_d2_is_not(samples):
    mesh = generate_bone_mesh(edge_mm=1.2)
    small, large = (
        samples(ScanFixture(mesh)),
        samples(ScanFixture(build_mesh(1.5 * mesh.vertices, mesh.faces))),
    )
    np.testing.assert_allclose(large["d1"], small["d1"], atol=2e-3)
    assert large["d2"].mean() == pytest.approx(1.5 * small["d2"].mean(), rel=0.01)


def test_sphere_has_analytic_curvature_distances_and_area(tmp_path):
    radius = 12
    measurement = ScanFixture(trimesh.creation.icosphere(5, radius)).load_bone(tmp_path).measure()
    actual = {name: sample.values for name, sample in measurement.record.samples.items()}
    for scale in SCALES_MM:
        assert actual[f"curvature_{scale}"].mean() == pytest.approx(1 / radius, rel=0.01)
        assert actual[f"curvedness_{scale}"].mean() == pytest.approx(1 / radius, rel=0.01)
    assert_distances(actual["d2"], 2 * radius * np.sqrt(QUANTILE_LEVELS))
    assert measurement.facts["area_mm2"] == pytest.approx(4 * np.pi * radius**2, rel=0.005)


def test_d2_matches_distances_between_random_points(samples):
    mesh = generate_bone_mesh(edge_mm=1.2)
    points = trimesh.sample.sample_surface(mesh, 200_000, seed=0)[0]
    distances = np.linalg.norm(points[::2] - points[1::2], axis=1)
    assert_distances(samples(ScanFixture(mesh))["d2"], np.quantile(distances, QUANTILE_LEVELS))


def test_sinusoidal_furrows_have_analytic_relief_and_curvature(samples, rng):
    amplitude, wavenumber = 0.2, 2 * np.pi / 5
    furrowed = build_face_patch(lambda x, y: amplitude * np.sin(wavenumber * x) - x**2 / 200, 0.2)
    actual = samples(ScanFixture(apply_random_pose(furrowed, rng)))
    assert actual["relief"].std() == pytest.approx(amplitude / np.sqrt(2), rel=0.1)
    # The lattice adds a variance of an eighth of a square millimetre to the Gaussian's.
    damping = np.exp(-(SCALES_MM["fine"] ** 2 + 1 / 8) * wavenumber**2 / 2)
    expected = amplitude * wavenumber**2 / 2 * damping / np.sqrt(2)
    assert actual["curvature_fine"].std() == pytest.approx(expected, rel=0.1)


def test_ridge_has_positive_relief_for_either_winding(samples):
    ridged = build_face_patch(lambda x, y: 0.8 * np.exp(-(x**2)) - x**2 / 200)
    for faces in (ridged.faces, ridged.faces[:, ::-1]):
        relief = samples(ScanFixture(build_mesh(ridged.vertices, faces)))["relief"]
        assert relief[-1] > 0.6 and relief[0] > -0.2


def test_flat_patch_has_zero_relief_and_curvedness(samples, rng):
    actual = samples(ScanFixture(apply_random_pose(build_face_patch(lambda x, y: 0 * x), rng)))
    assert np.abs([actual["relief"], actual["curvedness_fine"]]).max() < 1e-3


def test_double_sided_triangles_are_counted_once(samples):
    mesh = generate_bone_mesh(edge_mm=1.2)
    doubled = build_mesh(mesh.vertices, np.vstack([mesh.faces, mesh.faces[:, ::-1]]))
    assert_samples_close(
        samples(ScanFixture(doubled), samples=[]), samples(ScanFixture(mesh), samples=[]), 0.003
    )


@pytest.mark.parametrize(
    ("scale", "units", "remedy"),
    [(0.1, "mm", "units=cm"), (0.001, "mm", "units=m "), (1, "cm", "units=mm"), (5, "mm", "give crop=")],
)
def test_implausible_size_is_rejected_with_remedy(samples, scale, units, remedy):
    mesh = generate_bone_mesh(edge_mm=1.2)
    with pytest.raises(InvalidInput, match=remedy):
        samples(ScanFixture(build_mesh(scale * mesh.vertices, mesh.faces), units=units))


def test_crop_is_invariant_to_units_and_triangulation(samples, rng):
    mesh = trimesh.creation.icosphere(4, 100)
    with pytest.raises(InvalidInput, match="crop=x,y,z,radius"):
        samples(ScanFixture(mesh))
    with pytest.raises(InvalidInput, match="contains no vertices"):
        samples(ScanFixture(mesh), crop="0,0,0,20")
    in_cm = add_debris(mesh.subdivide(), rng).apply_scale(0.1)
    for scan, crop in ((ScanFixture(mesh), "100,0,0,20"), (ScanFixture(in_cm, "left", "cm"), "10,0,0,2")):
        # The mean distance within a disc.
        assert samples(scan, crop=crop)["d2"].mean() == pytest.approx(128 * 20 / (45 * np.pi), rel=0.01)


def test_fragmented_and_degenerate_meshes_are_rejected(samples, rng):
    dust = rng.uniform(0, 30, (500, 1, 3)) + rng.normal(size=(500, 3, 3))
    with pytest.raises(InvalidInput, match="500 disconnected components"):
        samples(ScanFixture(build_mesh(dust.reshape(-1, 3), np.arange(1500).reshape(-1, 3))))
    with pytest.raises(InvalidInput, match="any area"):
        samples(ScanFixture(build_mesh([[0, 0, 0], [10, 0, 0], [20, 0, 0]], [[0, 1, 2]])))


@pytest.mark.parametrize("count", [100, 1500, 5000])
def test_label_components_matches_scipy(rng, count):
    links = rng.integers(3000, size=(2, count), dtype=np.int32)
    expected = connected_components(coo_array((np.ones(count), links), shape=(3000, 3000)), directed=False)[1]
    np.testing.assert_array_equal(np.unique(label_components(links, 3000), return_inverse=True)[1], expected)


def test_real_bones_have_consistent_anatomical_pose(reference_data, tmp_path, rng):
    for path in sorted((reference_data / "pubic-bones").glob("*.stl")):
        scan = ScanFixture(
            add_noise(trimesh.load_mesh(path), rng, 0.05), "left" if "_L" in path.name else "right"
        )
        bone = scan.load_bone(tmp_path)
        # In the scanner's frame the thicker end lies forwards and up, and a right face looks along -x.
        assert bone.pose.axes[0] @ [0, 0.8, 0.6] > 0.8, path.name
        assert (bone.surface.face.axes[2] @ bone.pose.axes)[0] < -0.75, path.name


def test_face_of_watertight_scan_is_not_the_cap(reference_data, tmp_path):
    for path in sorted((reference_data / "pubic-bones").glob("*_R.stl")):
        bone = ScanFixture(close_holes(trimesh.load_mesh(path))).load_bone(tmp_path)
        assert (bone.surface.face.axes[2] @ bone.pose.axes)[0] < -0.7, path.name


def test_cap_does_not_change_face_relief(samples):
    mesh = generate_bone_mesh(20)
    assert_samples_close(
        samples(ScanFixture(close_holes(mesh))), samples(ScanFixture(mesh), samples=["relief"]), 0.05
    )


def test_crop_containing_whole_mesh_changes_nothing(samples):
    scan = ScanFixture(generate_bone_mesh(edge_mm=1.2), "left")
    assert_samples_close(samples(scan, crop="1e11,0,0,1e12"), samples(scan), 1e-6)


def test_cropped_whole_hip_matches_pubic_fragment(reference_data, samples):
    whole = ScanFixture(trimesh.load_mesh(reference_data / "whole-bones" / "z001_R.ply"))
    fragment = trimesh.load_mesh(reference_data / "pubic-bones" / "z001_R.stl")
    with pytest.raises(InvalidInput, match="give crop="):
        samples(whole)
    medial = fragment.vertices[fragment.vertices[:, 0] < np.quantile(fragment.vertices[:, 0], 0.2)].mean(
        axis=0
    )
    crop = ",".join(map(str, [*medial, 15]))
    assert_samples_close(
        samples(whole, crop=crop, samples=[]), samples(ScanFixture(fragment), crop=crop, samples=[]), 0.003
    )
