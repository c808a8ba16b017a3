import csv
import struct

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from app.core.errors import InvalidInput, LimitExceeded, SamplewiseError, UnreadableFile, UnsupportedFormat
from app.formats.meshes import ply_binary, read_mesh, text
from app.formats.meshes.options import Crop, ScanOptions
from app.formats.meshes.triangles import MAX_TRIANGLES, build_mesh_from_corners
from tests.support.meshes import FORMATS, SCENE_FORMATS, build_mesh, export_mesh

SPHERE = trimesh.creation.icosphere(2, radius=10)
SQUARE_AND_ROOF = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, 2, 0]]


@pytest.fixture
def read(tmp_path):
    def read_bytes(data):
        (tmp_path / "scan").write_bytes(data)
        return read_mesh(tmp_path / "scan")

    return read_bytes


def get_corners(mesh):
    return mesh.vertices.T[mesh.faces.T]


def build_ply_header(encoding, vertices, faces, line_end="\n"):
    lines = ["ply", f"format {encoding} 1.0", "element camera 1", "property float zoom"]
    lines += [
        f"element vertex {vertices}",
        "property uchar red",
        *(f"property double {axis}" for axis in "xyz"),
    ]
    lines += [
        f"element face {faces}",
        "property list ushort float texcoord",
        "property list uchar uint vertex_index",
    ]
    return line_end.join([*lines, "end_header", ""]).encode()


def test_exported_files_have_expected_triangle_counts(reference_data):
    directory = reference_data / "mesh-formats"
    for row in csv.DictReader((directory / "expected.csv").read_text().splitlines()):
        if row["triangles"] == "0":
            with pytest.raises(InvalidInput, match="no faces"):
                read_mesh(directory / row["file"])
        else:
            assert read_mesh(directory / row["file"]).triangle_count == int(row["triangles"]), row["file"]


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_format_gives_the_same_mesh_across_block_boundaries(read, file_format, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 777)
    monkeypatch.setattr(ply_binary, "_BLOCK_BYTES", 777)
    mesh = read(export_mesh(SPHERE, file_format))
    assert mesh.vertices.shape == (3, len(SPHERE.vertices))
    np.testing.assert_allclose(get_corners(mesh), SPHERE.triangles, atol=1e-6)


@pytest.mark.parametrize("file_format", ["binary PLY", "ASCII PLY", "OBJ"])
def test_repeated_and_unused_vertices_are_not_counted(read, file_format):
    soup = np.vstack([SPHERE.triangles.reshape(-1, 3), [[99, 99, 99]]])
    mesh = read(export_mesh(build_mesh(soup, np.arange(len(soup) - 1).reshape(-1, 3)), file_format))
    assert mesh.vertices.shape[1] == len(SPHERE.vertices)


@given(
    arrays(
        st.sampled_from([np.float32, np.float64]),
        st.tuples(st.just(3), st.just(3), st.integers(1, 2000)),
        elements=st.sampled_from([0.0, -0.0, 1.0, -1.0, 0.5]) | st.floats(-64, 64, width=32),
    )
)
def test_welding_finds_exactly_the_distinct_vertices(points):
    mesh = build_mesh_from_corners(points.copy())
    assert mesh.vertices.shape[1] == len(set(map(tuple, points.reshape(3, -1).T.tolist())))
    np.testing.assert_array_equal(mesh.vertices[:, mesh.faces], points)


def test_welding_is_exact_when_many_vertices_collide():
    points = np.random.default_rng(0).integers(-30, 30, (3, 3, 50_000)).astype(np.float32)
    mesh = build_mesh_from_corners(points.copy())
    assert mesh.vertices.shape == np.unique(points.reshape(3, -1), axis=1).shape
    np.testing.assert_array_equal(mesh.vertices[:, mesh.faces], points)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: b"solid bone".ljust(80) + data[80:] + b"\n",
        lambda data: data[:80] + bytes(4) + data[84:],
        lambda data: "bone".ljust(39).encode("utf-16") + data[80:],
    ],
    ids=["solid header and a trailing byte", "count left open", "UTF-16 header"],
)
def test_nonstandard_binary_stl_is_read_completely(read, transform):
    np.testing.assert_allclose(get_corners(read(transform(export_mesh(SPHERE)))), SPHERE.triangles, atol=1e-6)


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: b"\xef\xbb\xbf" + data.upper().replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r").replace(b" ", b" \t "),
        lambda data: data.replace(b".", b","),
    ],
    ids=["byte-order mark, capitals, CRLF", "CR and tabs", "decimal commas"],
)
@pytest.mark.parametrize("file_format", ["ASCII STL", "OBJ"])
def test_text_dialects_give_the_same_mesh(read, transform, file_format):
    np.testing.assert_allclose(
        get_corners(read(transform(export_mesh(SPHERE, file_format)))), SPHERE.triangles, atol=1e-6
    )


@pytest.mark.parametrize("name", [b"C:\\scans\\", b"per vertex colours", b"bone".ljust(80, b"\0")])
def test_ascii_stl_solid_name_is_ignored(read, name):
    facets = export_mesh(SPHERE, "ASCII STL").strip().splitlines()[1:-1]
    data = b"\n".join([b"solid " + name, *facets, b"endsolid " + name, b""])
    np.testing.assert_allclose(get_corners(read(data)), SPHERE.triangles, atol=1e-6)


@pytest.mark.parametrize("block_bytes", range(20, 30))
def test_obj_reader_handles_backslash_comments_and_unused_vertex(read, block_bytes, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", block_bytes)
    mesh = read(b"# C:\\scans\\\r\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 \\\r\n  2 \\\n  3\n# End of File")
    np.testing.assert_array_equal(get_corners(mesh), [SQUARE_AND_ROOF[:3]])


def test_obj_reader_handles_colors_continuations_and_relative_indices(read):
    mesh = read(b"v 0 0 0 1 0 0\nv 1 0 0 # x\nv 1 1 0\nf -3/1/1 -2//1 \\\r\n -1/2\nv 0 1 0\nf 1 -2 -1 # last")
    np.testing.assert_array_equal(get_corners(mesh), np.array(SQUARE_AND_ROOF)[[[0, 1, 2], [0, 2, 3]]])


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_reader_handles_mixed_polygons_and_extra_properties(read, encoding):
    rows = [("f", [1]), *(("B3d", [7, *point]) for point in SQUARE_AND_ROOF)]
    rows += [("H2fB4I", [2, 0.5, 0.5, 4, 0, 1, 2, 3]), ("HB3I", [0, 3, 3, 2, 4])]
    order = ">" if "big" in encoding else "<"
    body = [
        " ".join(map(str, row)).encode() + b"\r\n"
        if encoding == "ascii"
        else struct.pack(order + layout, *row)
        for layout, row in rows
    ]
    mesh = read(build_ply_header(encoding, 5, 2, "\r\n") + b"".join(body))
    np.testing.assert_array_equal(
        get_corners(mesh), np.array(SQUARE_AND_ROOF)[[[0, 1, 2], [0, 2, 3], [3, 2, 4]]]
    )


def build_polygon_file(file_format, points, faces):
    if file_format == "OBJ":
        lines = [["v", *point] for point in points] + [["f", *(face + 1)] for face in faces]
        return "".join(" ".join(map(str, line)) + "\n" for line in lines).encode()
    rows = [("f", [1]), *(("B3d", [7, *point]) for point in points)]
    rows += [(f"HB{len(face)}I", [0, len(face), *face]) for face in faces]
    return build_ply_header(file_format, len(points), len(faces)) + b"".join(
        " ".join(map(str, row)).encode() + b"\n"
        if file_format == "ascii"
        else struct.pack(f"<{layout}", *row)
        for layout, row in rows
    )


# Outlines and their areas.
DART = [0, 2 + 1j, 4, 2 + 3j], 4
COMB = [0, 2, 5, 5 + 3j, 4 + 3j, 4 + 1j, 3 + 1j, 3 + 3j, 2 + 3j, 2 + 1j, 1 + 1j, 1 + 3j, 3j], 11
KEYHOLE = [0, 3, 3 + 3j, 3j, 0, 1 + 1j, 1 + 2j, 2 + 2j, 2 + 1j, 1 + 1j], 8
STAR = np.exp(2j * np.pi * np.arange(40) / 40) * np.tile([1, 3], 20), 60 * np.sin(np.pi / 20)


@pytest.mark.parametrize("file_format", ["OBJ", "ascii", "binary_little_endian"])
@pytest.mark.parametrize("shapes", [[DART], [COMB], [STAR, ([0, 2, 1j], 1), KEYHOLE, DART]])
@pytest.mark.parametrize("seed", range(4))
def test_triangulation_preserves_area_and_orientation_of_concave_polygons(read, file_format, shapes, seed):
    rotation = trimesh.transformations.random_rotation_matrix(np.random.default_rng(seed).random(3))[:3, :3]
    axes = rotation if seed else np.eye(3)
    flat = np.concatenate([outline for outline, _ in shapes])
    rings = np.split(np.arange(len(flat)), np.cumsum([len(outline) for outline, _ in shapes])[:-1])
    faces = [np.roll(ring, first) for ring in rings for first in range(len(ring))]
    points = 100 + np.outer(flat.real, axes[0]) + np.outer(flat.imag, axes[1])
    a, b, c = get_corners(read(build_polygon_file(file_format, points, faces))).transpose(1, 0, 2)
    areas = np.cross(b - a, c - a) @ axes[2] / 2
    assert areas.min() > -1e-9
    assert areas.sum() == pytest.approx(sum(len(outline) * area for outline, area in shapes))


def test_concave_face_above_corner_limit_is_rejected(read):
    angles = np.linspace(0, 2 * np.pi, 10_001, endpoint=False)
    star = (2 + np.sin(7 * angles)) * np.array([np.cos(angles), np.sin(angles), 0 * angles])
    with pytest.raises(LimitExceeded, match="10,000 corners"):
        read(build_polygon_file("OBJ", star.T, [np.arange(len(angles))]))


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize("short", [[], [0, 1]])
def test_ply_faces_of_fewer_than_three_corners_give_no_triangles(read, encoding, short):
    assert read(build_polygon_file(encoding, SQUARE_AND_ROOF, [short, [0, 1, 2, 3]])).triangle_count == 2
    with pytest.raises(InvalidInput, match="no faces"):
        read(build_polygon_file(encoding, SQUARE_AND_ROOF, [short, short]))


@pytest.mark.parametrize("file_format", ["ASCII PLY", "binary PLY"])
def test_ply_reader_accepts_trailer_and_rejects_undeclared_faces(read, file_format):
    data = export_mesh(SPHERE, file_format)
    for trailer in (b"\r\n", bytes(100), b"comment the end\n"):
        assert read(data + trailer).triangle_count == 320
    for declared in (b"319", b"100", b"0"):
        with pytest.raises(UnreadableFile, match="more vertices or faces than its PLY header"):
            read(data.replace(b"face 320", b"face " + declared))


@pytest.mark.parametrize("file_format", ["ASCII STL", "ASCII PLY", "OBJ"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_mesh_is_rejected_with_encoding_error(read, file_format, encoding):
    with pytest.raises(UnsupportedFormat, match="UTF-16"):
        read(export_mesh(SPHERE, file_format).decode().encode(encoding))


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("fraction", [0.3, 0.55, 0.8, 0.9])
def test_truncated_file_is_rejected_as_truncated(read, file_format, fraction):
    data = export_mesh(SPHERE, file_format)
    with pytest.raises(InvalidInput, match="truncated"):
        read(data[: int(fraction * len(data))].rstrip())


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_coordinates_are_rejected(read, file_format, value):
    vertices = SPHERE.vertices.copy()
    vertices[5, 1] = value
    with np.errstate(all="ignore"):
        data = export_mesh(build_mesh(vertices, SPHERE.faces), file_format)
    with pytest.raises(InvalidInput, match="non-finite"):
        read(data)


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", UnreadableFile, "empty"),
        (b"name,age\n" * 20, UnsupportedFormat, "not an STL, PLY or OBJ"),
        (b"\x89PNG\r\n\x1a\n" + bytes(200), UnsupportedFormat, "not an STL, PLY or OBJ"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 4\n", UnreadableFile, "refers to a vertex"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3 9\n", UnreadableFile, "refers to a vertex"),
        (b"f 1 2 3 4\n", UnreadableFile, "refers to a vertex"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", UnreadableFile, "refers to a vertex"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1e300 0\nf 1 2 3\n", UnreadableFile, "coordinates beyond"),
        (b"v 0 0 0\nv 1 0 0\nv 0 one 0\nf 1 2 3\n", UnreadableFile, "'one'"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 2.5\n", UnreadableFile, "an integer, but found '2.5'"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 1.#INF\nf 1 2 3\n", UnreadableFile, "non-finite value '1.#inf'"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 2mm\nf 1 2 3\n", UnreadableFile, "'2mm'"),
        (
            export_mesh(SPHERE)[:80] + struct.pack("<I", 100) + export_mesh(SPHERE)[84:],
            UnreadableFile,
            "declares 100",
        ),
        (build_ply_header("ascii", 3, MAX_TRIANGLES + 1), LimitExceeded, "20,000,000"),
    ],
    ids=range(14),
)
def test_read_error_names_the_cause(read, data, error, cause):
    with pytest.raises(error, match=cause):
        read(data)


@pytest.mark.parametrize("file_format", FORMATS)
def test_mutated_files_are_read_or_rejected(read, file_format):
    rng = np.random.default_rng(0)
    original = np.frombuffer(export_mesh(trimesh.creation.icosahedron(), file_format), dtype=np.uint8)
    rejected_count = 0
    for _ in range(150):
        data = original.copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256), rng.choice(original)
        try:
            assert np.isfinite(get_corners(read(data.tobytes()))).all()
        except SamplewiseError as error:
            assert 400 <= error.status < 500
            rejected_count += 1
    assert rejected_count


def test_scan_options_accept_informal_spellings():
    options = ScanOptions.parse({"side": " L", "units": "Inch", "crop": "1, -2.5 3,30"})
    assert options == ScanOptions("left", "inches", Crop((1, -2.5, 3), 30))
    assert ScanOptions.parse({"side": "", "units": None}) == ScanOptions(None, "mm", None)


@pytest.mark.parametrize(
    ("name", "value"),
    [("side", "up"), ("units", "feet"), ("crop", "1,2,3"), ("crop", "1,2,3,0"), ("crop", "nan,2,3,4")],
)
def test_invalid_scan_option_error_names_the_option(name, value):
    with pytest.raises(InvalidInput, match=name):
        ScanOptions.parse({name: value})


@pytest.mark.parametrize("file_format", SCENE_FORMATS)
def test_scene_formats_give_same_mesh_and_reject_truncation(read, file_format):
    data = export_mesh(SPHERE, file_format)
    np.testing.assert_allclose(get_corners(read(data)), SPHERE.triangles, atol=1e-6)
    with pytest.raises(InvalidInput, match="truncated"):
        read(data[: int(0.9 * len(data))])


@pytest.mark.parametrize("file_type", ["glb", "3mf"])
def test_scene_graph_transforms_are_applied(read, file_type):
    scene = trimesh.Scene()
    for x in (100, 200):
        scene.add_geometry(SPHERE, transform=trimesh.transformations.translation_matrix([x, 0, 0]))
    mesh = read(scene.export(file_type=file_type))
    assert (mesh.triangle_count, mesh.vertices[0].min(), mesh.vertices[0].max()) == (640, 90, 210)


def test_glb_in_meters_declares_its_units(read):
    assert read(export_mesh(SPHERE, "GLB")).units is None
    assert read(export_mesh(SPHERE.copy().apply_scale(0.001), "GLB")).units == "m"


def test_ply_triangle_strips_keep_their_winding(read):
    header = ["ply", "format ascii 1.0", "element vertex 5", *(f"property float {axis}" for axis in "xyz")]
    header += ["element tristrips 2", "property list int int vertex_indices", "end_header"]
    rows = [" ".join(map(str, point)) for point in SQUARE_AND_ROOF] + ["6 0 1 3 2 2 -1", "3 3 2 4"]
    actual = get_corners(read("\n".join([*header, *rows, ""]).encode()))
    np.testing.assert_array_equal(actual, np.array(SQUARE_AND_ROOF)[[[0, 1, 3], [3, 1, 2], [3, 2, 4]]])


def test_stl_with_all_count_bits_set_is_read(read):
    data = export_mesh(SPHERE)
    assert read(data[:80] + b"\xff" * 4 + data[84:]).triangle_count == 320


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 2,284\n", "'2,284' has a thousands separator"),
        (b"Kaydara FBX Binary  " + bytes(9000), "not an STL, PLY or OBJ"),
    ],
    ids=["thousands", "fbx"],
)
def test_unsupported_export_error_names_the_cause(read, data, cause):
    with pytest.raises(SamplewiseError, match=cause):
        read(data)
