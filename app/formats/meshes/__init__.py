"""Readers for STL, PLY, OBJ, OFF, GLB and 3MF. The same surface gives the same mesh in every format."""

import codecs
import re
from pathlib import Path
from typing import Literal

from app.core.errors import UnreadableFile, UnsupportedFormat
from app.formats.meshes.ply import read_ply
from app.formats.meshes.stl import is_binary_stl_candidate, read_binary_stl
from app.formats.meshes.triangles import Mesh

__all__ = ["Mesh", "read_mesh"]

_HEAD_BYTES = 2**16
_OBJ_STATEMENT = re.compile(rb"(?:^|[\r\n])[ \t]*(?:v[nt]?|f|mtllib)[ \t]")
_STL_FACET = re.compile(rb"outer\s+loop\s+vertex\s")
_SCENE_MAGICS: dict[Literal["off", "glb", "3mf"], re.Pattern[bytes]] = {
    "off": re.compile(rb"(?:#[^\n]*\n\s*)*+(?:st)?c?n?off\s+[\d#]"),
    "glb": re.compile(rb"gltf[\x01\x02]\0"),
    "3mf": re.compile(rb"pk\x03\x04"),
}
# A byte-order mark, or alternating ASCII and zero bytes for longer than a binary STL header.
_UTF16 = re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[\t-~]\0){42}")


def read_mesh(path: Path) -> Mesh:
    """Read a mesh, detecting its format from the content: uploads and blobs have no reliable extension."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise UnreadableFile("the file is empty; export the scan again as STL, PLY or OBJ")
    try:
        return _read_by_content(path, head)
    except UnreadableFile, UnsupportedFormat:
        if _UTF16.match(head):
            raise UnsupportedFormat(
                "the file is UTF-16 text; save the mesh as UTF-8 or ASCII, or export it as binary"
            ) from None
        raise


def _read_by_content(path: Path, head: bytes) -> Mesh:
    text = head.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if re.match(rb"ply\s+(format|comment|obj_info)", text):
        return read_ply(path)
    if scene_type := next((name for name, magic in _SCENE_MAGICS.items() if magic.match(text)), None):
        # trimesh is slow to import, and so is polars, which the text readers below use.
        from app.formats.meshes.scenes import read_scene

        return read_scene(path, scene_type)
    # A binary STL may also start with "solid", and an ASCII STL may pad its name with control bytes.
    if is_binary_stl_candidate(head, path.stat().st_size) and not _STL_FACET.search(text, 0, 1024):
        return read_binary_stl(path)
    if text.startswith(b"solid"):
        from app.formats.meshes.stl_text import read_ascii_stl

        return read_ascii_stl(path)
    if _OBJ_STATEMENT.search(text):
        from app.formats.meshes.obj import read_obj

        return read_obj(path)
    raise UnsupportedFormat(
        "the file is not an STL, PLY or OBJ mesh, nor OFF, GLB or 3MF; export the scan in one of these "
        "formats"
    )
