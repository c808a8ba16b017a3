"""Write the true pairs of the training groups, aligned, for `train --real-pairs`.

python -m tools.matcher_training.align_real_pairs REFERENCE_DATA OUTPUT_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from app.formats.images.pages import open_document
from app.matching.vision.alignment import align_pages
from app.matching.vision.images import dilate_mask, erode_mask
from app.matching.vision.page import PageImage
from tools.matcher_training.reference_pairs import TRAINING_GROUPS, list_reference_pairs

# Content below this correlation is misaligned or illegible, so its label is unknown.
MIN_CORRELATION = 0.3


def main(reference_data: Path, output_directory: Path) -> None:
    pairs = [pair for pair in list_reference_pairs(reference_data, TRAINING_GROUPS) if pair.is_true]
    for index, pair in enumerate(pairs):
        with open_document(pair.mobile) as photos, open_document(pair.standard) as scans:
            mobile = PageImage(photos[0].render_at_least, is_photo=True)
            alignment = align_pages(mobile, PageImage(scans[0].render_at_least, is_photo=False))
            if alignment is None:
                continue
            frame, warp = alignment.frame, alignment.warp
            aligned = warp.warp_image(mobile.get_scaled(warp.scale), mobile.size, frame.region, 0)
        is_misaligned = dilate_mask(frame.is_content & (alignment.correlation < MIN_CORRELATION), 2)
        is_known = erode_mask(alignment.is_visible, 1) & ~is_misaligned
        directory = output_directory / f"{pair.standard.parent.name}-{pair.standard.stem}"
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame.pyramid[0]).save(directory / "standard.jpg", quality=93)
        Image.fromarray(aligned).save(directory / f"mobile-{index}.jpg", quality=88)
        Image.fromarray(is_known * np.uint8(255)).save(directory / f"mobile-{index}.png")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
