import numpy as np
import pytest
from playwright.sync_api import expect

from app.synthetic.pages.sheets import Design, Sheet
from tests.support.fillings import draw_filling
from tests.support.page_files import encode_image, encode_pages
from tests.web.browser_session import XSS_PAYLOAD


@pytest.fixture(scope="module")
def examples(client):
    names = ("photo", "scan", "altered")
    return {name: client.get(f"/v1/examples/example-{name}.jpg").raise_for_status().content for name in names}


def get_decision_heading(page):
    return page.locator(".verdict h2")


def test_match_examples_return_expected_decisions(session):
    page = session.open_page("/")
    session.click_button("Same sheet")
    expect(get_decision_heading(page)).to_have_text("Match")
    expect(page.locator(".mark")).to_have_count(0)
    for example in ("One field changed", "Someone else\N{RIGHT SINGLE QUOTATION MARK}s form"):
        session.click_button(example)
        expect(page.locator(".verdict")).to_contain_text("Differs:")
        expect(get_decision_heading(page)).not_to_have_text("Match")


def test_match_page_draws_difference_box_at_response_coordinates(session, examples):
    page = session.open_page("/")
    session.drop_files("main", {f"{XSS_PAYLOAD}.jpg": examples["photo"], "scan.jpg": examples["altered"]})
    session.assert_payload_is_escaped(page.locator(".dropzone").first)
    response = session.capture_response(lambda: session.click_button("Compare"), "/v1/match")
    session.assert_payload_is_escaped(session.get_card("Details"))

    scan = page.locator(".layers", has=page.get_by_alt_text("The scan", exact=True))
    scan.locator("img").evaluate("image => image.decode()")
    sheet, mark = scan.locator("img").bounding_box(), scan.locator(".mark.error").first.bounding_box()
    corner = np.array([mark["x"] - sheet["x"], mark["y"] - sheet["y"]])
    drawn = np.array([corner, corner + np.array([mark["width"], mark["height"]])]) / [
        sheet["width"],
        sheet["height"],
    ]
    assert drawn.ravel() == pytest.approx(response["differences"][0]["box"], abs=0.002)
    session.assert_fits_phone_viewport()

    page.get_by_role("button", name="Show on the page").first.click()
    assert scan.locator("img").evaluate("image => image.width >= image.naturalWidth")
    expect(scan.locator(".mark.error").first).to_be_in_viewport()
    session.assert_fits_phone_viewport()

    for view in ("Overlay", "Fade", "Matched points", "As sent"):
        page.get_by_role("radio", name=view).check()
        image = page.locator(".viewer img").first
        assert image.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300

    session.choose_file("Office scan", "next.jpg", examples["scan"])
    expect(page.locator("#result")).to_be_empty()


def test_match_page_supports_keyboard_navigation(session, client, examples, tmp_path):
    def press_tab(expected_focus):
        page.keyboard.press("Tab")
        expect(expected_focus).to_be_focused()

    # The Model field needs two models, and their number on the shared server depends on the test order.
    builtin = client.get("/v1/models", params={"kind": "scan_pair"}).json()["items"][-1]
    listing = {"items": [builtin | {"name": "other"}, builtin], "next": None}
    session.page.route("**/v1/models?*", lambda route: route.fulfill(json=listing), times=1)
    page = session.open_page("/")
    press_tab(page.get_by_role("link", name="Skip to the content"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_be_focused()
    for name, label in (("photo", "Phone photo"), ("scan", "Office scan")):
        (tmp_path / name).write_bytes(examples[name])
        press_tab(page.get_by_label(label))
        with page.expect_file_chooser() as chooser:
            page.keyboard.press("Space")
        chooser.value.set_files(tmp_path / name)
    press_tab(page.get_by_label("Model"))
    press_tab(page.get_by_label("Accept stamps"))
    press_tab(page.get_by_role("button", name="Compare"))
    page.keyboard.press("Enter")
    expect(get_decision_heading(page)).to_have_text("Match")
    expect(page.get_by_role("region", name="Result")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(page.get_by_alt_text("The overlaid pages")).to_be_visible()


def test_match_page_selects_mismatching_page_and_lists_blank_pages(session):
    table = Sheet.fill_randomly(Design("table", 1), np.random.default_rng(0)).draw(150)
    form, changed = draw_filling(0), draw_filling(0, changed_field=1)
    page = session.open_page("/")
    session.choose_file("Phone photo", "a.pdf", encode_pages([table, form], "PDF", resolution=150))
    session.choose_file(
        "Office scan",
        "b.pdf",
        encode_pages([table, changed, np.full_like(table, 255)], "PDF", resolution=150),
    )
    session.click_button("Compare")
    page_select = page.get_by_role("combobox", name="Page")
    expect(page_select).to_have_value("2")
    expect(page.locator(".mark.error").first).to_be_visible()
    expect(page_select.locator("option")).to_have_count(2)
    expect(session.get_card("Details")).to_contain_text("Skipped as blankscan page 3")
    page_select.select_option("1")
    expect(page.get_by_alt_text("The scan", exact=True)).to_be_visible()
    expect(page.locator(".mark.error")).to_have_count(0)


def test_match_page_takes_several_photos_and_opens_on_missing_page(session):
    rng = np.random.default_rng(0)
    pages = [Sheet.fill_randomly(Design(name, 1), rng).draw(150) for name in ("form", "letter", "table")]
    page = session.open_page("/")
    files = {f"{index + 1}.jpg": encode_image(pages[index], "JPEG") for index in (0, 2)}
    files["scan.pdf"] = encode_pages(pages, "PDF", resolution=150)
    session.drop_files("main", files)
    session.click_button("Compare")
    expect(page.locator(".verdict")).to_contain_text("page 2 of the scan is not in the other")
    expect(page.get_by_role("combobox", name="Page")).to_have_value("2")
    expect(page.get_by_alt_text("Scan page 2")).to_be_visible()
    expect(session.get_card("Details")).to_contain_text("1.jpg, 3.jpg")


def test_match_error_uses_field_label(session, examples):
    session.expected_error_statuses = {415}
    page = session.open_page("/")
    session.choose_file("Phone photo", "photo.jpg", examples["photo"])
    session.choose_file("Office scan", "notes.txt", b"This is no image.")
    session.click_button("Compare")
    expect(page.locator("form [role=alert]")).to_contain_text("Office scan:")
    expect(page.locator("#result")).to_be_empty()
