import gzip
import io
import zipfile
import zlib
from contextlib import nullcontext

import inflate64
import openpyxl
import pytest

from app.core.errors import InvalidInput, LimitExceeded, UnreadableFile
from app.formats.tables import archives
from tests.support.datasets import open_dataset

LABELS = "mesh,target\nScans\\Müller.STL,30\n./scans/b.stl,40\n"


def write_zip(path, files, *, name_encoding=None):
    """`name_encoding` encodes the names without setting the UTF-8 flag, as Windows and macOS do."""

    class UnflaggedZipInfo(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(name_encoding), self.flag_bits & ~archives._UTF8_FLAG

    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(UnflaggedZipInfo(name) if name_encoding else name, content, zipfile.ZIP_DEFLATED)
    return path


def read_meshes(path):
    with open_dataset(path, "mesh") as dataset:
        meshes = []
        for row in dataset.files:
            with dataset.archive.open_member(row["mesh"]) as stream:
                meshes.append(stream.read())
        return meshes


@pytest.mark.parametrize(
    ("root", "separator", "accented", "name_encoding"),
    [
        ("", "/", "müller", None),
        ("Étude/", "/", "müller", "cp437"),
        ("study\\", "\\", "müller", None),
        ("E\u0301tude/", "/", "mu\u0308ller", "utf-8"),
    ],
    ids=["plain", "Explorer", "PowerShell", "Finder"],
)
def test_windows_and_macos_zips_resolve_same_files(tmp_path, root, separator, accented, name_encoding):
    files = {
        f"__MACOSX/{root}._labels.csv": "\0",
        f"{root}~$labels.xlsx": "\0",
        f"{root}Labels.CSV": LABELS,
        f"{root}scans{separator}": "",
        f"{root}scans{separator}{accented}.stl": "first",
        f"{root}scans{separator}b.stl": "second",
    }
    assert read_meshes(write_zip(tmp_path / "a.zip", files, name_encoding=name_encoding)) == [
        b"first",
        b"second",
    ]


def test_exact_name_takes_precedence_over_case_insensitive_match(tmp_path):
    files = {"labels.csv": "mesh,target,group\na.stl,1,p\nA.stl,2,q\n", "a.stl": "lower", "A.stl": "upper"}
    assert read_meshes(write_zip(tmp_path / "a.zip", files)) == [b"lower", b"upper"]


def test_error_lists_missing_duplicate_and_external_paths(tmp_path):
    (tmp_path / "outside.stl").write_text("outside")
    directory = tmp_path / "dataset"
    directory.mkdir()
    (directory / "a.stl").write_text("a")
    (directory / "labels.csv").write_text(
        "mesh,target\na.stl,1\nA.STL,1\ngone.stl,3\n../outside.stl,4\nC:\\a.stl,5\n"
    )
    with pytest.raises(InvalidInput) as caught:
        read_meshes(directory)
    causes = ["row 3: duplicate", "row 4: the file 'gone.stl' is missing", "is outside", "is outside"]
    assert all(cause in problem for cause, problem in zip(causes, caught.value.problems, strict=True))


@pytest.mark.parametrize("name", ["../a.stl", "x/../../a.stl", "/a.stl", "C:\\a.stl", "..\\a.stl"])
def test_path_traversal_entry_is_rejected(tmp_path, name):
    with pytest.raises(InvalidInput, match="points outside"):
        read_meshes(write_zip(tmp_path / "a.zip", {"labels.csv": LABELS, name: "x"}))


def test_zip_with_two_datasets_is_rejected(tmp_path):
    with pytest.raises(InvalidInput, match="keep one"):
        read_meshes(write_zip(tmp_path / "a.zip", {"a/labels.csv": LABELS, "b/labels.csv": LABELS}))


def test_truncated_zip_is_rejected(tmp_path):
    path = write_zip(tmp_path / "a.zip", {"labels.csv": LABELS})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UnreadableFile, match="truncated"):
        read_meshes(path)


def test_file_count_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_FILES", 10)
    with pytest.raises(LimitExceeded, match="more than 10 files"):
        read_meshes(write_zip(tmp_path / "a.zip", dict.fromkeys(map(str, range(11)), "x")))


def test_decompression_bombs_are_rejected(tmp_path):
    zeros = bytes(80 * 2**20)
    with pytest.raises(LimitExceeded, match="200 times"):
        read_meshes(write_zip(tmp_path / "a.zip", {"labels.csv": LABELS, "a.stl": zeros}))
    with pytest.raises(LimitExceeded, match="200 times"):
        read_meshes(write_zip(tmp_path / "b.zip", {"labels.csv.gz": gzip.compress(zeros)}))


def test_workbook_with_huge_bounding_box_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "target"
    book.save(buffer := io.BytesIO())
    with pytest.raises(LimitExceeded, match="stray cells"):
        read_meshes(write_zip(tmp_path / "a.zip", {"labels.xlsx": buffer.getvalue()}))


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_deflate64_member_is_decompressed_and_verified(tmp_path, is_corrupt):
    mesh, deflater = b"".join(b"%d\n" % number for number in range(20_000)), inflate64.Deflater()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("labels.csv", "mesh,target\na.stl,1\nb.stl,2\n")
        archive.writestr("a.stl", "first")
        archive.writestr("b.stl", deflater.deflate(mesh) + deflater.flush())
        entry = archive.getinfo("b.stl")
        entry.compress_type, entry.file_size, entry.CRC = 9, len(mesh), zlib.crc32(mesh) ^ is_corrupt
    with pytest.raises(UnreadableFile) if is_corrupt else nullcontext():
        assert read_meshes(tmp_path / "a.zip") == [b"first", mesh]
