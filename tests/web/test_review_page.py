import numpy as np
from playwright.sync_api import expect

from app.synthetic.pages.pairs import generate_sheet_pair
from app.synthetic.pages.sheets import Design
from tests.support.calls import run_training
from tests.support.page_files import encode_image
from tests.web.browser_session import XSS_PAYLOAD

PAIR_COUNT = 6


def test_kept_pairs_are_decided_by_keyboard_and_train_a_model(session, client):
    def decide_pair(key, open_count):
        expect(page.locator("#queue-status")).to_contain_text(f"{open_count} open pair")
        expect(page.get_by_role("button", name="Same")).to_be_enabled()
        page.keyboard.press(key)

    sheets = generate_sheet_pair(Design("receipt", 5), "one-field", np.random.default_rng(0))
    scans = [encode_image(sheet.draw(), "JPEG", quality=90) for sheet in sheets]
    photo = scans[1]
    match_ids = []
    for index in range(PAIR_COUNT):
        # Trailing bytes make each file distinct, so that each pair is a group of its own.
        files = {"mobile": photo + bytes([index]), "standard": scans[index % 2] + bytes([index])}
        query = {"keep": "all", "reference": XSS_PAYLOAD}
        match_ids.append(client.post("/v1/match", files=files, params=query).json()["id"])

    page = session.open_page("/review")
    session.assert_payload_is_escaped(page.locator("#queue-status"))
    expect(page.get_by_alt_text("The scan", exact=True)).to_be_visible()
    session.assert_fits_phone_viewport()
    other_claim = client.post("/v1/reviews/claim", json={"operator": "other"}).json()
    assert other_claim["match"]["id"] != match_ids[0]
    client.post("/v1/reviews/claim", json={"operator": "other", "skip": match_ids}).raise_for_status()

    page.get_by_label("Note").press_sequentially("sd\n")
    decide_pair("s", PAIR_COUNT)
    decide_pair("b", PAIR_COUNT - 1)
    expect(page.locator("#queue-status")).to_contain_text("Your verdict was “same”")
    expect(page.get_by_role("button", name="Different")).to_be_enabled()
    page.keyboard.press("d")
    for open_count in range(PAIR_COUNT - 1, 0, -1):
        expect(page.locator("#queue-status")).to_contain_text(f"{open_count} open pair")
        decide_pair("s" if page.locator(".verdict h2").text_content() == "Match" else "d", open_count)
    expect(page.locator("#queue-status")).to_contain_text("0 open pairs")
    verdicts = [client.get(f"/v1/matches/{match_id}").json()["verdict"] for match_id in match_ids]
    assert [verdict["same"] for verdict in verdicts] == [False, True] * (PAIR_COUNT // 2)
    assert verdicts[0]["note"] == "sd"

    page.get_by_label("Dataset name").fill("reviewed")
    session.click_button("Create dataset")
    expect(page.locator("#dataset-result")).to_contain_text(f"reviewed@1 has {PAIR_COUNT} pairs")
    assert run_training(client, "reviewed", "reviewed", learner="linear")["model"]["version"] == 1
