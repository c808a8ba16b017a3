"""What a search finds, through the SDK and the command line, on the shared server."""

import csv
import io

import cv2
import numpy as np
import pytest

from samplewise import Client, SamplewiseError
from tests.support.fillings import draw_filling, join_pages, photograph_filling, scan_filling


def encode_image(pixels):
    return cv2.imencode(".jpg", pixels)[1].tobytes()


@pytest.fixture(scope="module")
def sdk(server):
    with Client(server.url) as session:
        for field in range(4):
            session.add_document("forms", f"variant-{field}", scan_filling(0, field))
        for number in range(3):
            session.add_document("forms", f"filling-{number}", scan_filling(number))
        session.add_document("forms", "2026/bundle ü.tif", join_pages(scan_filling(3), scan_filling(4)))
        yield session


def test_search_tells_a_scan_from_its_variants_and_agrees_with_match(sdk):
    photo = photograph_filling(0, rotation_degrees=100)
    found = sdk.search("forms", photo, limit=3)
    assert (found.decision, found.results[0].document, found.results[0].page) == ("match", "filling-0", 1)
    assert found.results[0].probability == sdk.match(photo, scan_filling(0)).probability
    assert [result.decision for result in found.results[1:]] == [None, None]


def test_confirm_matches_further_results(sdk):
    _, second = sdk.search("forms", photograph_filling(0), limit=2, confirm=2).results
    assert second.document.startswith("variant-")
    assert second.decision != "match" and second.differences


def test_photo_of_an_absent_filling_does_not_match(sdk):
    found = sdk.search("forms", photograph_filling(9))
    assert (found.decision, found.reason_codes[-1]) == ("no_match", "differs")


def test_ignore_applies_to_the_confirmation(sdk):
    sdk.add_document("changed", "variant", scan_filling(0, 1))
    (result,) = sdk.search("changed", photograph_filling(0)).results
    boxes = np.array([difference.box for difference in result.differences])
    region = np.clip([*boxes[:, :2].min(axis=0) - 0.05, *boxes[:, 2:].max(axis=0) + 0.05], 0, 1)
    ignore = [",".join(map(str, [1, *region]))]
    assert result.decision != "match"
    assert sdk.search("changed", photograph_filling(0), ignore=ignore).decision == "match"


def test_page_of_a_longer_document_is_found_and_kept_for_review(sdk):
    found = sdk.search("forms", photograph_filling(4), keep="all", reference="bundle", evidence=True)
    best = found.results[0]
    assert (found.decision, best.document, best.page) == ("match", "2026/bundle ü.tif", 2)
    assert best.evidence[0].standard_page == 2
    assert sdk.get_match(found.id).reference == "bundle"
    assert sdk.get_match_evidence(found.id).decision == "match"
    sdk.delete_match(found.id)


@pytest.mark.parametrize(("second_page", "expected"), [(4, "match"), (9, "no_match")])
def test_photo_of_several_pages_is_matched_with_whole_documents(sdk, second_page, expected):
    found = sdk.search("forms", join_pages(photograph_filling(3), photograph_filling(second_page)))
    assert (found.decision, found.results[0].document) == (expected, "2026/bundle ü.tif")


@pytest.mark.parametrize(
    "transform",
    [np.fliplr, lambda page: cv2.copyMakeBorder(page, *[700] * 4, cv2.BORDER_CONSTANT, value=90)],
    ids=["mirrored", "distant"],
)
def test_unusual_photo_is_found(sdk, transform):
    assert sdk.search("forms", encode_image(transform(draw_filling(1)))).results[0].document == "filling-1"


def test_blank_photo_needs_review_and_has_no_result(sdk):
    found = sdk.search("forms", encode_image(np.full((1200, 900), 230, np.uint8)))
    assert (found.decision, found.reason_codes, found.results) == ("review", ["blank"], [])


def test_blank_and_tiny_pages_can_be_stored_and_never_match(sdk):
    for size in (1, 900):
        sdk.add_document("blank", f"{size}", encode_image(np.full((size, size), 255, np.uint8)))
    found = sdk.search("blank", photograph_filling(0))
    assert (found.decision, found.results) == ("no_match", [])


@pytest.mark.parametrize("document_id", ["", "a//b", "../a", "line\nbreak", "x" * 301])
def test_invalid_id_is_rejected_and_creates_no_collection(sdk, document_id):
    with pytest.raises(SamplewiseError, match=r"^id: "):
        sdk.add_document("invalid", document_id, scan_filling(0))
    assert "invalid" not in [collection.name for collection in sdk.list_collections()]


@pytest.mark.parametrize("content", [b"text", scan_filling(0)[:5000]], ids=["text", "truncated"])
def test_unreadable_file_is_named(sdk, content):
    for send in (lambda: sdk.add_document("forms", "bad", content), lambda: sdk.search("forms", content)):
        with pytest.raises(SamplewiseError, match=r"^file: "):
            send()


def test_commands_add_a_directory_search_it_and_list_its_duplicates(server, tmp_path):
    files = {
        "in/a.jpg": scan_filling(1),
        "in/b.jpg": scan_filling(1, 2),
        "in/later/a.jpg": scan_filling(1, skew_degrees=-1),
        "in/c.jpg": scan_filling(2),
        "in/broken.jpg": b"not an image",
        "photo.jpg": photograph_filling(2),
    }
    (tmp_path / "in/later").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)

    def read_rows(*arguments):
        return list(csv.DictReader(io.StringIO(server.run(*arguments, "--csv", check=True).stdout)))

    added = server.run("collections", "add", "inbox", tmp_path / "in")
    assert added.returncode == 1 and "broken.jpg: the file is not an image" in added.stderr
    (row,) = read_rows("search", "inbox", tmp_path / "photo.jpg")
    assert (row["decision"], row["document"]) == ("match", "c.jpg")
    (pair,) = read_rows("collections", "duplicates", "inbox")
    assert (pair["document"], pair["duplicate"], pair["decision"]) == ("a.jpg", "later/a.jpg", "match")
    server.run("collections", "delete", "inbox", "later/a.jpg", check=True)
    assert [row["id"] for row in read_rows("collections", "list", "inbox")] == ["c.jpg", "b.jpg", "a.jpg"]
