import base64
import hashlib
import io
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from PIL import Image

from app.formats.images.source import MAX_PAGES
from app.matching.routes import MAX_BATCH_PAIRS, BatchResponse
from app.matching.service import MatchResponse
from app.synthetic.pages.pairs import generate_sheet_pair, write_pairs
from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.sheets import Design
from tests.support.page_files import (
    VARIANTS,
    build_encrypted_pdf,
    build_png_with_declared_size,
    encode_image,
    encode_pages,
    encode_with_orientation,
)
from tests.support.stamps import add_stamp

BLANK = np.full((1100, 850), 250, np.uint8)


class SheetFiles(NamedTuple):
    page: np.ndarray
    scan: bytes
    photo: bytes
    # The same sheet with another entry in one field, and a photo of it.
    changed_page: np.ndarray
    changed_photo: bytes


def generate_sheet_files(layout, seed):
    rng = np.random.default_rng(seed)
    page, changed = (sheet.draw() for sheet in generate_sheet_pair(Design(layout, seed), "one-field", rng))
    photo, changed_photo = (simulate_photo(pixels, rng, PhotoSettings()) for pixels in (page, changed))
    return SheetFiles(page, encode_image(page, "JPEG", quality=90), photo, changed, changed_photo)


@pytest.fixture(scope="module")
def form():
    return generate_sheet_files("form", 1)


@pytest.fixture(scope="module")
def three_sheets(form):
    return [form, generate_sheet_files("letter", 2), generate_sheet_files("table", 3)]


def decode_gray(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("L"))


def post_pair(client, mobile, standard, path="/v1/match", **params):
    """Post with misleading file names and media types, which the service must ignore."""
    files = {"mobile": ("a.pdf", mobile, "application/pdf"), "standard": ("b.txt", standard, "text/plain")}
    return client.post(path, files=files, params=params)


def get_result(client, mobile, standard, path="/v1/match", **params):
    response = post_pair(client, mobile, standard, path, **params)
    assert response.status_code == 200, response.text
    return response.json()


def get_page_decisions(result):
    return {(page["mobile_page"], page["standard_page"]): page["decision"] for page in result["pages"]}


def test_match_accepts_true_pair_deterministically(client, form):
    result = get_result(client, form.photo, form.scan)
    assert (result["decision"], result["reasons"], result["differences"]) == ("match", [], [])
    assert result["probability"] > 0.5
    assert set(result["ensemble"]) == {"probability", "agreement"}
    assert result["model"] == {"name": "scan-match", "version": 1}
    get_result(client, form.changed_photo, form.scan)
    assert get_result(client, form.photo, form.scan) == result


def test_generated_examples_get_documented_decisions(client, tmp_path):
    write_pairs(tmp_path, 2)
    photo, scan, other = ((tmp_path / f"{stem}-001.jpg").read_bytes() for stem in ("photo", "scan", "other"))
    assert get_result(client, photo, scan)["decision"] == "match"
    assert get_result(client, photo, other)["decision"] == "no_match"


def test_match_locates_changed_field(client, form):
    result = get_result(client, form.changed_photo, form.scan)
    assert result["decision"] != "match"
    assert result["reasons"][0].startswith("Differs")
    assert result["reason_codes"] == ["differs"]
    changed = np.argwhere(form.page != form.changed_page) / form.page.shape
    (top, left), (bottom, right) = changed.min(0), changed.max(0)
    assert result["differences"]
    for x0, y0, x1, y1 in (difference["box"] for difference in result["differences"]):
        assert max(x0, left) < min(x1, right)
        assert max(y0, top) < min(y1, bottom)


@pytest.mark.parametrize("variant", VARIANTS)
def test_decision_is_independent_of_scan_encoding(client, form, variant):
    scan = VARIANTS[variant](form.page)
    assert get_result(client, form.photo, scan)["decision"] == "match"
    assert get_result(client, form.changed_photo, scan)["decision"] != "match"


@pytest.mark.parametrize("variant", ["jpeg turned 5", "jpeg turned 6", "mpo", "heic", "pdf"])
def test_decision_is_independent_of_photo_encoding(client, form, variant):
    assert get_result(client, VARIANTS[variant](decode_gray(form.photo)), form.scan)["decision"] == "match"


def test_boxes_use_upright_scan_coordinates(client, form):
    plain, rotated = (
        get_result(client, form.changed_photo, scan)["differences"]
        for scan in (encode_image(form.page, "TIFF"), encode_with_orientation(form.page, "TIFF", 6))
    )
    assert plain
    assert rotated == plain


class TestMultiplePages:
    def build_pdf(self, contents):
        return encode_pages([decode_gray(content) for content in contents], "PDF", quality=90)

    def test_match_pairs_pages_in_any_order_and_skips_blank_pages(self, client, three_sheets):
        scans = encode_pages([page for sheet in three_sheets for page in (sheet.page, BLANK)], "TIFF")
        result = get_result(client, self.build_pdf([three_sheets[index].photo for index in (2, 0, 1)]), scans)
        assert result["decision"] == "match"
        assert get_page_decisions(result) == {(2, 1): "match", (3, 3): "match", (1, 5): "match"} | {
            (None, page): "match" for page in (2, 4, 6)
        }
        assert [page["standard_page"] for page in result["pages"] if page["blank"]] == [2, 4, 6]

    def test_match_rejects_document_with_one_changed_page(self, client, three_sheets):
        scans = encode_pages([three_sheets[0].page, three_sheets[1].changed_page], "TIFF")
        photos_pdf = self.build_pdf([three_sheets[1].photo, three_sheets[0].photo])
        result = get_result(client, photos_pdf, scans, evidence=True, evidence_pages=1)
        assert [images["standard_page"] for images in result["evidence"]] == [2]
        assert result["decision"] != "match"
        assert get_page_decisions(result)[2, 1] == "match"
        assert {difference["page"] for difference in result["differences"]} == {2}

    def test_match_rejects_document_with_unpaired_page(self, client, three_sheets):
        extra_scan = get_result(
            client, three_sheets[1].photo, encode_pages([three_sheets[0].page, three_sheets[1].page], "TIFF")
        )
        assert get_page_decisions(extra_scan) == {(1, 2): "match", (None, 1): "no_match"}
        extra_photo = get_result(
            client, self.build_pdf([three_sheets[0].photo, three_sheets[1].photo]), three_sheets[0].scan
        )
        assert get_page_decisions(extra_photo) == {(1, 1): "match", (2, None): "no_match"}
        assert extra_scan["decision"] == extra_photo["decision"] == "no_match"

    def test_match_counts_pages_across_files_and_skips_retake(self, client, three_sheets):
        form, letter, _ = three_sheets
        photos = [letter.photo + b"page of a document", form.photo, form.photo + b"retake"]
        parts = [("mobile", photo) for photo in photos] + [("standard", form.scan), ("standard", letter.scan)]
        result = client.post("/v1/match", files=parts).raise_for_status().json()
        assert result["decision"] == "match"
        assert get_page_decisions(result).keys() == {(1, 2), (2, 1), (3, 1)}
        assert [page["standard_page"] for page in result["pages"] if page["retake"]] == [1]
        hashes = [hashlib.sha256(content).hexdigest() for _, content in parts]
        (entry,) = client.get("/v1/audit", params={"sha256": hashes[2]}).json()["items"]
        names = ["mobile", "mobile.2", "mobile.3", "standard", "standard.2"]
        assert entry["inputs"] == dict(zip(names, hashes, strict=True))


class TestUnusablePages:
    def test_two_blank_pages_get_review(self, client):
        result = get_result(
            client,
            simulate_photo(BLANK, np.random.default_rng(0), PhotoSettings()),
            encode_image(BLANK, "PNG"),
        )
        assert (result["decision"], result["probability"]) == ("review", None)
        assert result["reasons"][0].startswith("Blank")

    @pytest.mark.parametrize(
        "pixels",
        [BLANK, 0 * BLANK, BLANK[:1, :1], BLANK[:1], np.tile(np.arange(256, dtype=np.uint8), (300, 1))],
        ids=["white", "black", "one pixel", "one row", "gradient"],
    )
    def test_featureless_page_never_matches(self, client, form, pixels):
        page = encode_image(pixels, "PNG")
        for mobile, standard in ((page, form.scan), (form.photo, page), (page, page)):
            result = get_result(client, mobile, standard, evidence=True)
            assert result["decision"] != "match"
            assert result["reasons"]


@pytest.mark.parametrize("field", ["mobile", "standard"])
@pytest.mark.parametrize(
    ("corrupt", "status", "code", "cause"),
    [
        (lambda content: content[: len(content) // 2], 422, "unreadable_file", "cut off"),
        (lambda content: b"", 422, "unreadable_file", "empty"),
        (lambda content: b"Dear Sir or Madam", 415, "unsupported_format", "not an image"),
        (lambda content: build_encrypted_pdf(), 422, "password_protected", "password"),
        (lambda content: build_png_with_declared_size(20_000, 20_000), 413, "too_many_pixels", "megapixels"),
        (
            lambda content: encode_pages([BLANK[:2, :2]] * (MAX_PAGES + 1), "TIFF"),
            413,
            "too_many_pages",
            "pages",
        ),
    ],
)
def test_invalid_file_error_names_field_and_cause(client, form, field, corrupt, status, code, cause):
    files = {"mobile": form.photo, "standard": form.scan}
    response = post_pair(client, **{**files, field: corrupt(files[field])})
    problem = response.json()
    assert (response.status_code, problem["code"], problem["field"]) == (status, code, field)
    assert response.headers["content-type"] == "application/problem+json"
    assert problem["detail"].startswith(f"{field}: ")
    assert cause in problem["detail"]


def test_match_threshold_cannot_override_difference(client, form):
    strict = get_result(client, form.photo, form.scan, match_threshold=1)
    assert (strict["decision"], strict["thresholds"]["match"]) == ("review", 1)
    assert get_result(client, form.changed_photo, form.scan, match_threshold=0)["decision"] == "review"


@pytest.mark.parametrize(
    ("params", "status"),
    [
        ({"match_threshold": "nan"}, 422),
        ({"treshold": 0.9}, 422),
        ({"allow": "signatures"}, 422),
        ({"model": "no-such-matcher"}, 404),
    ],
)
def test_match_rejects_invalid_option(client, form, params, status):
    assert post_pair(client, form.photo, form.scan, **params).status_code == status


@pytest.mark.parametrize(
    ("region", "cause"),
    [
        ("0,0,1,1", "is not page,x0,y0,x1,y1"),
        ("1,0,5,0,1,1", "is not page,x0,y0,x1,y1"),
        ("0,0,0,1,1", "pages count from 1"),
        ("1,100,200,300,400", "fractions of the page"),
        ("1,0.5,0,0.2,1", "x0 < x1"),
        ("1,nan,0,1,1", "x0 < x1"),
        ("2,0,0,1,1", "page 2 does not exist"),
    ],
)
def test_match_rejects_invalid_ignored_region(client, form, region, cause):
    response = post_pair(client, form.photo, form.scan, ignore=region)
    assert response.status_code == 422
    assert response.json()["detail"].startswith("ignore")
    assert cause in response.json()["detail"]


def test_ignored_region_exempts_change_and_is_audited(client, form):
    changed = np.argwhere(form.page != form.changed_page)[:, ::-1] / form.page.shape[::-1]
    box = [*(changed.min(0) - 0.01), *(changed.max(0) + 0.01)]
    regions = ["1,0,0,0.05,0.05", "1," + ",".join(f"{value:.3f}" for value in box)]
    photo = form.changed_photo + b"with an ignored region"
    assert get_result(client, photo, form.scan, ignore=regions)["decision"] == "match"
    (entry,) = client.get("/v1/audit", params={"sha256": hashlib.sha256(photo).hexdigest()}).json()["items"]
    assert entry["answer"]["ignore"] == regions
    for region in (regions[0], "1,0,0,1,1"):
        assert get_result(client, photo, form.scan, ignore=region)["decision"] != "match"


def test_stamped_scan_matches_only_with_allow_option(client, form):
    scan = encode_image(add_stamp(form.page, "routing", np.random.default_rng(0)), "JPEG", quality=90)
    result = get_result(client, form.photo, scan)
    assert (result["decision"], result["reason_codes"]) == ("review", ["stamp"])
    parts = [("mobile", form.photo), ("standard", scan), ("mobile", form.changed_photo), ("standard", scan)]
    batch = client.post("/v1/match/batch", files=parts, params={"allow": "stamps"}).json()
    same, changed = (item["result"] for item in batch["results"])
    assert same["decision"] == "match" != changed["decision"]
    assert {difference["type"] for difference in same["differences"]} == {"stamp"}


def test_evidence_keeps_decision_and_marks_difference(client, form):
    result = get_result(client, form.changed_photo, form.scan, evidence=True)
    without_images = {**result, "evidence": None, "unpaired_pages": None}
    assert without_images == get_result(client, form.changed_photo, form.scan)
    (evidence,) = result["evidence"]
    points, overlay, differences = (
        cv2.imdecode(
            np.frombuffer(base64.b64decode(evidence[name].split(",")[1]), np.uint8), cv2.IMREAD_COLOR
        )
        for name in ("points", "overlay", "differences")
    )
    assert (np.ptp(points, axis=2) > 100).sum() > 3000, "coloured lines join the grey pages"
    assert overlay.shape[1] / overlay.shape[0] == pytest.approx(form.page.shape[1] / form.page.shape[0], 0.03)
    scan_half = differences[:, -overlay.shape[1] :].astype(int)
    red = np.argwhere(scan_half[..., 2] - scan_half[..., 1] > 100) / overlay.shape[:2]
    boxes = np.array([difference["box"] for difference in result["differences"]])
    assert red.min(0)[::-1] == pytest.approx(boxes[:, :2].min(0), abs=0.015)
    assert red.max(0)[::-1] == pytest.approx(boxes[:, 2:].max(0), abs=0.015)


def test_match_audits_hashes_and_does_not_store_upload(server, client, form):
    marker = b"only in this upload"
    photo = form.photo + marker
    result = get_result(client, photo, form.scan, evidence=True)
    sha256 = hashlib.sha256(photo).hexdigest()
    (entry,) = client.get("/v1/audit", params={"sha256": sha256}).json()["items"]
    assert entry["inputs"] == {"mobile": sha256, "standard": hashlib.sha256(form.scan).hexdigest()}
    assert entry["answer"] == {
        key: result[key]
        for key in ("decision", "probability", "reason_codes", "differences", "unverified", "thresholds")
    }
    assert not any(marker in path.read_bytes() for path in server.store.rglob("*") if path.is_file())


class TestBatch:
    def post_batch(self, client, mobiles, standards):
        sides = {"mobile": mobiles, "standard": standards}
        files = [(field, (f"{field}-{n}", file)) for field in sides for n, file in enumerate(sides[field])]
        return client.post("/v1/match/batch", files=files)

    def test_invalid_pair_does_not_fail_batch(self, client, form):
        photo = form.photo + b"sent in a batch"
        response = self.post_batch(
            client, [photo, photo, form.changed_photo], [form.scan, build_encrypted_pdf(), form.scan]
        )
        same, encrypted, changed = response.json()["results"]
        assert (encrypted["mobile"], encrypted["result"], encrypted["error"]["field"]) == (
            "mobile-1",
            None,
            "standard",
        )
        entries = client.get("/v1/audit", params={"sha256": hashlib.sha256(photo).hexdigest()}).json()[
            "items"
        ]
        assert [entry["answer"]["decision"] for entry in entries] == ["match"]
        assert same["result"] == get_result(client, form.photo, form.scan)
        assert changed["result"] == get_result(client, form.changed_photo, form.scan)

    def test_rejected_batch_writes_no_audit_entries(self, client, form):
        photo = form.photo + b"sent in a rejected batch"
        parts = [("mobile", photo), ("standard", form.scan), ("mobile", photo)]
        assert client.post("/v1/match/batch", files=parts).status_code == 422
        assert get_result(client, form.photo, form.scan)["decision"] == "match"
        assert not client.get("/v1/audit", params={"sha256": hashlib.sha256(photo).hexdigest()}).json()[
            "items"
        ]

    def test_batch_rejects_unpaired_and_excess_files(self, client):
        assert "2 mobile and 1 standard" in self.post_batch(client, [b"a", b"b"], [b"c"]).json()["detail"]
        too_many = [b"a"] * (MAX_BATCH_PAIRS + 1)
        assert self.post_batch(client, too_many, too_many).status_code == 413


class TestFeatures:
    PATH = "/v1/features/scan-pair"

    def test_response_has_features_only_with_model(self, client, form):
        plain = get_result(client, form.photo, form.scan, self.PATH)
        assert plain["features"] is None
        assert plain["samples"]["orb_distance"]["count"] > 50
        assert plain["samples"]["patch_correlation"]["stats"]["q50"] > 0.7
        with_model = get_result(client, form.photo, form.scan, self.PATH, model="scan-match")
        assert with_model["samples"] == plain["samples"]
        assert with_model["features"]

    def test_features_equal_statistics_of_same_name(self, client, form):
        with_model = get_result(client, form.changed_photo, form.scan, self.PATH, model="scan-match")
        statistics = {
            f"{name}.{statistic}": value
            for name, sample in with_model["samples"].items()
            for statistic, value in sample["stats"].items()
        }
        named = {name: value for name, value in with_model["features"].items() if name in statistics}
        assert any(named.values())
        assert named == pytest.approx({name: statistics[name] for name in named})

    def test_published_orb_sample_equals_opencv_result(self, client, form):
        photo, orb = decode_gray(form.photo), cv2.ORB.create(500)
        descriptors = [orb.detectAndCompute(pixels, None)[1] for pixels in (photo, form.page)]
        distances = [pair.distance for pair in cv2.BFMatcher(cv2.NORM_HAMMING, True).match(*descriptors)]
        result = get_result(
            client, encode_image(photo, "BMP"), encode_image(form.page, "BMP"), self.PATH, orb="paper"
        )
        sample = result["samples"]["orb_distance"]
        assert (sample["count"], sample["stats"]["sum"]) == (len(distances), sum(distances))

    def test_orb_option_conflicting_with_model_is_rejected(self, client, form):
        assert (
            post_pair(client, form.photo, form.scan, self.PATH, model="scan-match", orb="paper").status_code
            == 422
        )


@pytest.mark.parametrize(
    ("path", "schema"), [("/v1/match", MatchResponse), ("/v1/match/batch", BatchResponse)]
)
def test_openapi_examples_fit_schema(client, path, schema):
    documented = client.get("/openapi.json").json()["paths"][path]["post"]["responses"]["200"]
    examples = documented["content"]["application/json"]["examples"].values()
    assert [schema.model_validate(example["value"]) for example in examples]
