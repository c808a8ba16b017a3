from playwright.sync_api import expect

from tests.support.fillings import photograph_filling, scan_filling

MARKUP_NAME = "<img src=x>.jpg"


def describe_file(name, content):
    return {"name": name, "mimeType": "image/jpeg", "buffer": content}


def test_scans_are_added_searched_deduplicated_and_deleted(session):
    scans = {
        MARKUP_NAME: scan_filling(0),
        "b.jpg": scan_filling(1),
        "copy.jpg": scan_filling(1),
        "bad.jpg": b"x",
    }
    page = session.open_page("/collections")
    page.locator("[name=file]").set_input_files([describe_file(*item) for item in scans.items()])
    page.get_by_label("Collection name").fill("browser")
    session.click_button("Add")
    expect(page.locator("#result")).to_contain_text("Added 3 of 4 documents")
    expect(page.locator("#result")).to_contain_text("bad.jpg: the file is not an image")
    page.get_by_role("link", name="Open browser").click()
    page.get_by_role("link", name="Search it").click()

    expect(page.locator("[name=collection]")).to_have_value("browser")
    page.locator("[name=file]").set_input_files(describe_file("photo.jpg", photograph_filling(0)))
    session.click_button("Search")
    expect(page.locator(".verdict h2")).to_have_text("Match")
    expect(page.get_by_alt_text("The scan", exact=True)).to_be_visible()
    page.locator("summary", has_text=MARKUP_NAME).click()
    expect(page.get_by_alt_text(f"Page 1 of {MARKUP_NAME}")).to_be_visible()
    session.assert_fits_phone_viewport()

    page = session.open_page("/collections/browser")
    page.get_by_role("button", name=f"Delete {MARKUP_NAME}").click()
    page.locator("#confirm-action").click()
    expect(page.locator("#lead")).to_contain_text("Documents: 2.")
    session.click_button("Find duplicates")
    expect(page.locator("#result tbody tr")).to_have_text(["b.jpgcopy.jpg1Match"])
