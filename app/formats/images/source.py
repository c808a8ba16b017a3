"""The metadata that a file format provides for a page before decoding, and the limits checked on it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from app.core.errors import LimitExceeded, SamplewiseError, UnreadableFile
from app.formats.images.grayscale import Pixels, Size

MAX_FILE_BYTES = 512 * 2**20
MAX_PAGES = 200
MAX_PAGE_PIXELS = 260_000_000
MAX_PAGE_SIDE = 65_535
MAX_DOCUMENT_PIXELS = 4_000_000_000


@dataclass(frozen=True)
class PageSource:
    size: Size
    # Maps a minimum long side to the upright page, if the file has that many pixels. They may be non-square.
    decode: Callable[[int], Pixels]


def check_page_count(page_count: int) -> None:
    if page_count > MAX_PAGES:
        raise LimitExceeded(f"the file has more than {MAX_PAGES} pages; split it", code="too_many_pages")


def check_pixels(size: Size) -> None:
    width, height = size
    if width * height > MAX_PAGE_PIXELS or max(size) > MAX_PAGE_SIDE:
        raise build_pixel_limit_error(f"an image of {width} by {height} pixels")


def build_pixel_limit_error(subject: str) -> LimitExceeded:
    return LimitExceeded(
        f"{subject} is over the limit of {MAX_PAGE_PIXELS // 10**6} megapixels and {MAX_PAGE_SIDE} pixels "
        "a side; save it at a lower resolution",
        code="too_many_pixels",
    )


def build_truncation_error(format_name: str) -> UnreadableFile:
    return UnreadableFile(f"the {format_name} file is cut off or damaged; save or send it again")


@contextmanager
def translate_decoder_errors(format_name: str) -> Iterator[None]:
    """Convert decoder exceptions of any type to service errors, and suppress decoder warnings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SamplewiseError:
        raise
    except MemoryError as error:
        raise LimitExceeded(
            f"the {format_name} file needs more memory than is available; save it at a lower resolution",
            code="too_many_pixels",
        ) from error
    except Exception as error:
        raise build_truncation_error(format_name) from error
