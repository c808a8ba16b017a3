from itertools import count

import numpy as np
import pytest
from PIL import Image

from app.matching.builtin import SCAN_MATCH_PATH
from app.matching.decision import MatchOptions, match_with_evidence
from app.matching.vision.comparison import DEFAULT_OPTIONS
from app.ml.model.file import load_model


@pytest.fixture(scope="session")
def model():
    return load_model(SCAN_MATCH_PATH.read_bytes())


@pytest.fixture
def save(tmp_path):
    """Writes bytes unchanged, an image as a BMP file, and a list of images as a TIFF file."""
    indices = count()

    def save_document(document):
        path = tmp_path / str(next(indices))
        if isinstance(document, bytes):
            path.write_bytes(document)
        elif isinstance(document, np.ndarray):
            Image.fromarray(document).save(path, "BMP")
        else:
            first, *others = map(Image.fromarray, document)
            first.save(path, "TIFF", save_all=True, append_images=others)
        return path

    return save_document


@pytest.fixture
def match(model, save):
    """A tuple of documents is sent as several files."""

    def match_documents(mobile, standard, comparison_options=DEFAULT_OPTIONS, **options):
        files = ([*map(save, side if isinstance(side, tuple) else [side])] for side in (mobile, standard))
        return match_with_evidence(model, *files, MatchOptions(**options), comparison_options)[0]

    return match_documents
