import select
import socket
import subprocess
import sys
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from app.core.errors import InvalidInput
from app.matching.vision import EXTRACTOR
from app.matching.vision.comparison import ComparisonOptions, IgnoredRegion, compare_pages
from app.matching.vision.page import PageImage
from app.matching.vision.reading import compare_characters
from app.synthetic.pages.pairs import generate_sheet_pair
from app.synthetic.pages.phone import PhotoSettings, simulate_photo
from app.synthetic.pages.sheets import Design, Sheet
from tests.support.match_peers import compute_paper_orb
from tests.support.stamps import STAMP_DESIGNS, add_stamp
from tools.matcher_training.edits import EDITS, edit_field
from tools.matcher_training.reference_pairs import read_pairs

BLANK = np.full((1100, 850), 245, np.uint8)
ALLOW_STAMPS = ComparisonOptions(allow_stamps=True)


@cache
def draw_page(layout="form", filling=0):
    return Sheet.fill_randomly(Design(layout, 5), np.random.default_rng(filling)).draw()


def take_photo(page, **settings):
    return simulate_photo(page, np.random.default_rng(1), PhotoSettings(**settings))


@cache
def take_flat_photo(layout="form"):
    return take_photo(draw_page(layout))


def decode_gray(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)


def draw_letter(*entries, band=None, size=34):
    """The letter with (position, text) `entries`, which are white if there is a dark `band`."""
    image = Image.fromarray(draw_page("letter").copy())
    draw = ImageDraw.Draw(image)
    if band is not None:
        draw.rectangle(band, 30)
    for position, text in entries:
        draw.text(position, text, 0 if band is None else 255, ImageFont.load_default(size))
    return np.asarray(image)


def draw_invoice(amount):
    return draw_letter(((300, 1700), f"Amount due: {amount}"), size=28)


@cache
def take_invoice_photo():
    return take_photo(draw_invoice("50,000.00"))


@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        ("form", {"rotation_degrees": 140, "tilt_degrees": 25}),
        ("table", {"folds": 2, "curl": 0.6, "shadow": 0.8}),
        ("letter", {"crumple": 0.5, "has_thumb": True, "color_cast": 0.8}),
        ("bubbles", {"rotation_degrees": 270, "curl": 0.5}),
        ("receipt", {"glare": 0.5}),
        ("form", {"margin": 0.7, "long_side": 4000}),
    ],
)
def test_photo_matches_its_page(match, layout, settings):
    result = match(take_photo(draw_page(layout), **settings), draw_page(layout))
    assert (result.decision, result.reasons, result.differences) == ("match", [], [])
    assert result.probability > 0.5
    assert result.ensemble.agreement > 0.5


@pytest.mark.parametrize(
    ("edit", "expected_type"),
    list(zip(EDITS, ("changed", "changed", "only_in_mobile", "only_in_standard"), strict=True)),
)
def test_changed_field_is_located_and_typed_at_any_threshold(match, edit, expected_type):
    edited, (left, top, right, bottom) = edit_field(draw_page(), edit, np.random.default_rng(2))
    result = match(take_flat_photo(), edited, match_threshold=0)
    assert result.decision != "match"
    assert result.reason_codes == ["differs"]
    assert result.differences[0].type == expected_type
    for x0, y0, x1, y1 in (difference.box for difference in result.differences):
        assert left - 0.04 < x0 < x1 < right + 0.04
        assert top - 0.03 < y0 < y1 < bottom + 0.03


@pytest.mark.parametrize(
    ("layout", "case"),
    [("form", "refilled"), ("letter", "no-signature"), ("bubbles", "one-bubble"), ("table", "retyped")],
)
def test_other_filling_is_rejected_in_both_directions(match, layout, case):
    sheets = generate_sheet_pair(Design(layout, 5), case, np.random.default_rng(3))
    first, second = (sheet.draw() for sheet in sheets)
    for mobile, standard in ((first, second), (second, first)):
        result = match(take_photo(mobile), standard)
        assert result.decision != "match"
        assert result.differences


def test_other_form_is_no_match(match):
    result = match(take_flat_photo(), draw_page("letter"))
    assert result.decision == "no_match"
    assert result.probability < 0.2


def test_redaction_differs_and_punch_holes_do_not(match):
    punched = draw_page().copy()
    for y in (800, 1430):
        cv2.circle(punched, (75, y), 24, 20, -1)
    assert match(take_flat_photo(), punched).decision == "match"
    punched[600:800, 400:900] = 15
    assert "differs" in match(take_flat_photo(), punched, ALLOW_STAMPS).reason_codes


def test_content_cut_off_on_either_side_gives_review(match):
    whole = draw_page("letter")
    cut = whole[: len(whole) * 2 // 5]
    for mobile, standard, remedy in ((cut, whole, "Photograph"), (whole, cut, "Scan")):
        result = match(mobile, standard)
        assert (result.decision, result.reason_codes) == ("review", ["cut_off"])
        assert remedy in result.reasons[0]
        assert bool(result.unverified) == (mobile is cut)


def test_blurred_photo_gives_review(match):
    result = match(take_photo(draw_page(), blur_px=4.5), draw_page())
    assert result.decision == "review"
    assert "too_blurred" in result.reason_codes


def test_illegible_entry_is_unverified_and_gives_review(match):
    smeared = draw_invoice("50,000.00").copy()
    smeared[1680:1750, 280:640] = cv2.GaussianBlur(smeared[1680:1750, 280:640], (0, 0), 6)
    result = match(take_photo(smeared), draw_invoice("50,000.00"))
    assert (result.decision, result.reason_codes) == ("review", ["illegible"])
    assert any(region.box[1] < 1715 / len(smeared) < region.box[3] for region in result.unverified)


@pytest.mark.parametrize(("mobile", "blank_count"), [(BLANK, 2), (None, 1)])
def test_blank_page_is_unusable(match, mobile, blank_count):
    result = match(take_flat_photo() if mobile is None else mobile, BLANK)
    assert (result.decision, result.probability, result.ensemble) == ("review", None, None)
    assert result.reason_codes == ["blank"] * blank_count


def test_too_little_content_gives_review(match):
    page = cv2.putText(np.full((2200, 1700), 250, np.uint8), "Paid", (700, 900), 0, 1.2, 0, 2)
    result = match(take_photo(page), page)
    assert (result.decision, result.reason_codes) == ("review", ["too_little_content"])


def test_result_is_deterministic(match):
    crumpled = take_photo(draw_page(), crumple=0.8)
    first = match(crumpled, draw_page(filling=1))
    match(take_flat_photo(), draw_page())
    assert match(crumpled, draw_page(filling=1)) == first


def test_pages_are_paired_in_any_order_across_files(match):
    pages = [draw_page(), draw_page(filling=1), draw_page("letter")]
    back = (250 - 0.1 * (255 - pages[0][:, ::-1])).astype(np.uint8)
    photos = (take_photo(pages[1]), take_flat_photo("letter"), take_flat_photo())
    result = match(photos, [pages[0], back, *pages[1:]])
    assert result.decision == "match"
    assert [(p.standard_page, p.mobile_page) for p in result.pages] == [(1, 3), (3, 1), (4, 2), (2, None)]


def test_page_without_partner_is_no_match(match):
    result = match(take_flat_photo(), [draw_page("letter"), draw_page()])
    assert (result.decision, result.reason_codes) == ("no_match", ["no_partner"])
    assert [(p.standard_page, p.mobile_page, p.decision) for p in result.pages] == [
        (2, 1, "match"),
        (1, None, "no_match"),
    ]


def test_retake_is_no_extra_page_but_another_filling_is(match):
    scan = draw_invoice("50,000.00")
    result = match((take_photo(scan, blur_px=3), take_invoice_photo()), scan)
    assert result.decision == "match"
    assert [(page.mobile_page, page.retake) for page in result.pages] == [(2, False), (1, True)]
    assert match((take_invoice_photo(), draw_invoice("71,234.00")), scan).reason_codes == ["no_partner"]


def test_retake_does_not_stand_in_for_missing_page(match):
    result = match((take_flat_photo(), take_flat_photo()), [draw_page(), draw_page("letter")])
    assert [(page.mobile_page, page.standard_page) for page in result.pages] == [(1, 1), (None, 2), (2, 1)]


def test_paper_setting_reproduces_opencv_matcher(save):
    files = {"mobile": save(decode_gray(take_flat_photo())), "standard": save(draw_page())}
    sample = EXTRACTOR.measure(files, {}, {"orb": "paper"}).record.samples["orb_distance"]
    assert sorted(sample.values) == sorted(compute_paper_orb(*files.values()))


@settings(max_examples=15, deadline=None)
@given(
    st.sampled_from([(1, 1), (1, 1500), (1500, 3), (20, 20), (40, 1600), (300, 200), (700, 500)]),
    st.sampled_from(["noise", "black", "squares", "print"]),
    st.booleans(),
)
def test_degenerate_image_gives_finite_samples_and_is_not_clean(shape, kind, against_itself):
    pixels = {
        "noise": np.random.default_rng(0).integers(0, 256, shape, np.uint8),
        "black": np.zeros(shape, np.uint8),
        "squares": ((np.indices(shape) // 6).sum(axis=0) % 2 * 255).astype(np.uint8),
        "print": draw_page("letter")[300:, 100:][: shape[0], : shape[1]].copy(),
    }[kind]
    first, second = (cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB) for gray in (pixels, draw_page()))
    for mobile, standard in [(first, first)] if against_itself else [(first, second), (second, first)]:
        comparison = compare_pages(
            PageImage(lambda _, image=mobile: image, is_photo=True),
            PageImage(lambda _, image=standard: image, is_photo=False),
        )
        assert all(np.isfinite(sample.values).all() for sample in comparison.record.samples.values())
        assert against_itself or not comparison.is_clean


def test_real_photo_matches_only_its_own_scan(match, reference_data):
    directory = reference_data / "scan-pairs" / "phone-scan"
    photo = (directory / "1_2/1_2_01_2.jpg").read_bytes()
    decisions = [match(photo, (directory / f"0_1/0_1_01_{n}.jpg").read_bytes()).decision for n in (2, 3)]
    assert decisions == ["match", "no_match"]


def test_sharp_photo_of_other_invoice_is_not_called_blurred(match, reference_data):
    pair = read_pairs(reference_data / "scan-pairs/labels.csv")[221]
    result = match(pair.mobile.read_bytes(), decode_gray(pair.standard.read_bytes()))
    assert (pair.is_true, result.decision) == (False, "no_match")
    assert "too_blurred" not in result.reason_codes


def test_other_pairs_are_decided_correctly(match, reference_data):
    for pair in read_pairs(reference_data / "other-pairs/labels.csv"):
        result = match(pair.mobile.read_bytes(), pair.standard.read_bytes())
        assert result.decision == ("match" if pair.is_true else "no_match"), pair.case


def test_large_dark_image_differs_only_if_one_side_lacks_it(match):
    illustrated = cv2.circle(draw_page("letter").copy(), (800, 1500), 300, 60, cv2.FILLED)
    assert match(take_photo(illustrated), illustrated).decision == "match"
    assert "differs" in match(take_photo(draw_page("letter"), shadow=0.5), illustrated).reason_codes


@pytest.mark.parametrize(
    ("amount", "expected_codes"), [("50,000.00", []), ("90,000.00", ["differs"]), ("50,800.00", ["differs"])]
)
def test_one_changed_digit_differs(match, amount, expected_codes):
    assert match(take_invoice_photo(), draw_invoice(amount)).reason_codes == expected_codes


def draw_tile(text, blur_px, quarter_turns=0):
    image = Image.new("RGB", (72, 56), (200, 200, 200))
    ImageDraw.Draw(image).text((36, 28), text, (30, 30, 30), ImageFont.load_default(17), "mm")
    return np.rot90(cv2.GaussianBlur(np.asarray(image), (0, 0), blur_px), quarter_turns).copy()


def test_reading_finds_word_that_only_photo_has():
    assert compare_characters(draw_tile("", 0.3), [draw_tile("unpaid", 1.1)]).max() > 1


@pytest.mark.parametrize("quarter_turns", range(4))
def test_reading_finds_changed_digit_in_blurred_tile_of_any_orientation(quarter_turns):
    standard = draw_tile("47.52", 0.3, quarter_turns)
    same, changed = (
        compare_characters(standard, [draw_tile(text, 1.1, quarter_turns)]).max()
        for text in ("47.52", "47.82")
    )
    assert same <= 0
    assert changed > 2


@pytest.mark.parametrize("marked_side", ["photo", "scan"])
@pytest.mark.parametrize("stroke", [[(470, 1718), (580, 1715)], [(490, 1712), (498, 1724), (520, 1692)]])
def test_strikethrough_or_tick_over_print_differs(match, marked_side, stroke):
    sheet = draw_invoice("50,000.00")
    marked = cv2.polylines(sheet.copy(), [np.array(stroke)], False, 40, 2, cv2.LINE_AA)
    pair = (take_photo(marked), sheet) if marked_side == "photo" else (take_invoice_photo(), marked)
    assert match(*pair).reason_codes == ["differs"]


def test_ignored_region_is_not_compared(match):
    changed, box = draw_invoice("91,234.56"), (0.1, 0.7, 0.6, 0.8)
    result = match(take_invoice_photo(), changed, ComparisonOptions(ignored_regions=[IgnoredRegion(1, box)]))
    assert result.decision == "match"
    with pytest.raises(InvalidInput, match="page 2 does not exist"):
        match(changed, changed, ComparisonOptions(ignored_regions=[IgnoredRegion(2, box)]))


def test_search_stops_early_only_without_evidence(match):
    photo, other = take_photo(draw_page("table")), draw_page("table", filling=1)
    partial, complete = (match(photo, other, ComparisonOptions(with_evidence=flag)) for flag in (False, True))
    assert (partial.differences_partial, complete.differences_partial) == (True, False)
    assert "at least" in partial.reasons[-1]
    assert len(complete.differences) > len(partial.differences)


@pytest.mark.parametrize("design", STAMP_DESIGNS)
def test_stamp_matches_only_if_allowed_and_hides_no_change(match, design):
    stamped, changed = (
        add_stamp(draw_invoice(amount), design, np.random.default_rng(0))
        for amount in ("50,000.00", "91,234.56")
    )
    result = match(take_invoice_photo(), stamped)
    assert (result.decision, result.reason_codes) == ("review", ["stamp"])
    assert match(take_invoice_photo(), stamped, ALLOW_STAMPS).decision == "match"
    assert "differs" in match(take_invoice_photo(), changed, ALLOW_STAMPS).reason_codes


def test_signature_is_not_allowed_as_stamp(match):
    sheets = generate_sheet_pair(Design("letter", 5), "no-signature", np.random.default_rng(3))
    signed, unsigned = sorted((sheet.draw() for sheet in sheets), key=np.sum)
    assert match(take_photo(unsigned), signed, ALLOW_STAMPS).reason_codes == ["differs"]


@pytest.mark.parametrize("transform", [np.fliplr, np.invert])
def test_mirrored_or_inverted_photo_matches(match, transform):
    assert match(transform(decode_gray(take_flat_photo())).copy(), draw_page()).decision == "match"


@pytest.mark.parametrize("bed_level", [250, 20])
def test_receipt_on_flatbed_matches_unless_second_document_is_there(match, bed_level):
    receipt, bed = draw_page("receipt"), np.full((2339, 1654), bed_level, np.uint8)
    bed[60 : 60 + len(receipt), 60 : 60 + receipt.shape[1]] = receipt
    assert match(take_flat_photo("receipt"), bed).decision == "match"
    bed[200:1400, 900:1550] = draw_page("letter")[100:1300, 100:750]
    assert match(take_flat_photo("receipt"), bed).decision == "review"


def test_footer_beyond_fold_is_aligned_and_compared(match):
    sheet = draw_invoice("1,482.50")
    # The lower third leans away from the camera, so its text moves up by more than a centimeter.
    lower = cv2.resize(sheet[1300:], None, fx=1, fy=0.75, interpolation=cv2.INTER_AREA)
    folded = take_photo(np.vstack([sheet[:1300], lower]), margin=0.15)
    assert match(folded, sheet).decision == "match"
    assert (
        match(folded, add_stamp(sheet, "routing", np.random.default_rng(0)), ALLOW_STAMPS).decision == "match"
    )
    assert match(folded, draw_invoice("7,905.10")).reason_codes == ["differs"]


def test_matching_sends_no_telemetry(save, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    script = (
        "import sys, pathlib; from app.matching.vision import EXTRACTOR; page = pathlib.Path(sys.argv[1]); "
        "EXTRACTOR.measure({'mobile': page, 'standard': page}, {}, {}); assert 'onnxruntime' in sys.modules"
    )
    # If the guard fails, whatever is sent ends at this proxy.
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        environment = {"HOME": str(home), "https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        subprocess.run([sys.executable, "-c", script, save(draw_page())], env=environment, check=True)
        assert not select.select([proxy], [], [], 0)[0]
    assert not list(home.iterdir())


def test_amount_in_next_column_differs(match):
    headers = ((900, 1500), "Debit"), ((1040, 1500), "Credit")
    debit, credit = (draw_letter(*headers, ((x, 1650), "482.50")) for x in (900, 1040))
    assert match(take_photo(debit), credit).reason_codes == ["differs"]


def test_text_on_dark_band_at_edge_is_compared(match):
    band = (0, 1850, 1700, 2000)
    first, second = (
        draw_letter(((300, 1905), text), band=band) for text in ("No. 20417 paid", "No. 98355 open")
    )
    assert match(take_photo(first), first).decision == "match"
    assert match(take_photo(first), second).reason_codes == ["differs"]


def test_text_at_edge_of_photo_is_compared(match):
    first, second = (
        draw_letter(((300, 2140), text)) for text in ("Total due 1,482.50", "Total due 7,905.10")
    )
    assert match(first[:2182], second).decision != "match"


def test_light_label_on_dark_band_differs(match):
    first = draw_letter(((300, 1885), "Johnson and Williams"), band=(100, 1850, 1600, 1950))
    labeled = first.copy()
    labeled[1880:1925, 290:560] = 255
    assert match(take_photo(first), labeled).reason_codes == ["differs"]


def cross_out(sheet):
    return cv2.line(sheet.copy(), (400, 1900), (1250, 1450), 110, 3, cv2.LINE_AA)


def add_watermark(sheet):
    mark = Image.new("L", sheet.shape[::-1], 255)
    ImageDraw.Draw(mark).text((500, 1500), "VOID", 170, ImageFont.load_default(220))
    return cv2.multiply(sheet, np.asarray(mark.rotate(25, fillcolor=255)), scale=1 / 255)


@pytest.mark.parametrize("cancel", [cross_out, add_watermark])
def test_canceled_sheet_matches_itself_but_not_clean_sheet(match, cancel):
    clean, canceled = draw_page("letter"), cancel(draw_page("letter"))
    assert match(take_photo(canceled), canceled).decision == "match"
    assert match(take_photo(canceled), clean).reason_codes == ["differs"]
    assert match(take_flat_photo("letter"), canceled, ALLOW_STAMPS).reason_codes == ["differs"]
