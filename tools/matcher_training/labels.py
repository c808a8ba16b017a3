"""The layout of a training page: two aligned RGB images and their per-pixel labels, in one uint8 array."""

from enum import IntEnum
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

PX_PER_MM = 6
PAGE_SIZE = 1024
# Channels 0 to 2 are the standard image and channels 3 to 5 the mobile image.
FLAGS_CHANNEL = 6
# The font size in pixels wherever there is text, otherwise 0.
FONT_SIZE_CHANNEL = 7
CHANNEL_COUNT = 8


class Flag(IntEnum):
    """Bits of `FLAGS_CHANNEL`. A replaced glyph sets both `STANDARD_INK` and `MOBILE_INK`."""

    STANDARD_INK = 1
    MOBILE_INK = 2
    STAMP = 4
    LABEL = 8
    HANDWRITING = 16
    UNKNOWN = 32
    # Set by the simulation of the capture. `DOUBTFUL` without `ILLEGIBLE` leaves the legibility unlabeled.
    ILLEGIBLE = 64
    DOUBTFUL = 128
