import math
import re

import pytest
from playwright.sync_api import expect

from app.synthetic.bones import generate_bone_stl, write_bones
from tests.support.calls import run_training, upload_dataset
from tests.web.browser_session import XSS_PAYLOAD

MODEL = "page-bones"


@pytest.fixture(scope="module", autouse=True)
def age_model(browser, client, tmp_path_factory):
    directory = tmp_path_factory.mktemp("bones")
    write_bones(directory, people=12)
    upload_dataset(client, MODEL, "mesh", directory)
    run_training(client, MODEL, MODEL, learner="linear")


def test_age_page_shows_interval_images_and_report(session):
    page = session.open_page("/age")
    session.drop_files("[name=mesh]", {f"{XSS_PAYLOAD}.stl": generate_bone_stl(40, seed=9, side="left")})
    page.get_by_label("Model").select_option(MODEL)
    page.get_by_role("combobox", name="Side").select_option("left")
    page.get_by_role("combobox", name="Interval").select_option("80%")
    page.get_by_label("Case reference").fill(f"case {XSS_PAYLOAD}")
    response = session.capture_response(lambda: session.click_button("Estimate age"), "/v1/age/report")

    low, high = math.floor(response["interval"]["low"]), math.ceil(response["interval"]["high"])
    expect(session.get_card("Estimate")).to_contain_text(f"80% prediction interval{low} to {high} years")
    expect(session.get_card("Estimate").locator(".notice")).to_contain_text("not for casework")
    expect(session.get_card("The bone, aligned")).to_contain_text("shown mirrored")
    assert (
        page.locator(".bone img").first.evaluate("bone => bone.decode().then(() => bone.naturalWidth)") > 100
    )
    curves = session.get_card("The bone against the reference collection").locator("svg[role=img]")
    expect(curves).to_have_count(len(response["evidence"]["distributions"]))
    page.get_by_role("radio", name="From the median").check()
    expect(curves.first).to_contain_text("Difference")
    session.assert_payload_is_escaped(session.get_card("Details"))
    session.assert_fits_phone_viewport()

    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open the report to print").click()
    session.assert_payload_is_escaped(opened.value.locator("header"))
    # The report's stylesheet is allowed by the content security policy.
    expect(opened.value.locator("header")).to_have_css("display", "flex")
    with page.expect_download() as saved:
        page.get_by_role("link", name="Save the report").click()
    assert saved.value.suggested_filename == response["report_filename"]
    assert saved.value.path().read_text(encoding="utf-8") == response["report_html"]

    session.drop_files("[name=mesh]", {"next.stl": generate_bone_stl(50, edge_mm=1.5)})
    expect(page.get_by_label("Case reference")).to_have_value("")
    expect(page.get_by_role("combobox", name="Side")).to_have_value("")


def test_age_page_sends_marks_from_3d_view_with_both_sides(session):
    page = session.open_page("/age")
    page.get_by_label("Model").select_option(MODEL)
    sides = ("left", "right")
    session.drop_files(
        "[name=mesh]", {f"{side}.stl": generate_bone_stl(40, side=side, edge_mm=1) for side in sides}
    )
    page.get_by_role("combobox", name="Side").select_option("left")
    first, second = page.locator("#mesh-editor"), page.locator("#other-editor")
    canvas = first.get_by_role("img", name="3D view of the bone")
    # The second preview changes the layout, which must not happen between a mouse press and its release.
    expect(second.get_by_role("img", name="3D view of the bone")).to_be_visible()
    first.get_by_label("A click on the bone").select_option("3")
    canvas.click()
    before = canvas.evaluate("canvas => canvas.toDataURL()")
    canvas.drag_to(canvas, target_position={"x": 20, "y": 20})
    assert canvas.evaluate("canvas => canvas.toDataURL()") != before
    second.get_by_role("button", name="Confirm the face").click()
    page.get_by_label("Probability of being over").fill("30, 60")
    response = session.capture_response(lambda: session.click_button("Estimate age"), "/v1/age/report")

    left, right = response["scans"]
    # The view is centered on the face, so that is where the click lands.
    (sphere,) = left["settings"]["exclude"]
    *center, radius = map(float, sphere.split(","))
    assert math.dist(center, left["face"]["center"]) < 1 and radius == 3
    assert (left["face"]["located_by"], right["face"]["located_by"]) == ("search", "examiner")
    expect(session.get_card("Estimate")).to_contain_text("Older than 60 years")
    expect(session.get_card("The right bone, aligned")).to_be_visible()


def test_age_page_shows_phase_range_without_model(session):
    page = session.open_page("/age")
    page.get_by_label("Model").select_option(label="None: Suchey-Brooks phase only")
    page.get_by_role("combobox", name="Suchey-Brooks phase", exact=True).select_option("IV")
    page.get_by_role("combobox", name="Sex").select_option("Male")
    session.click_button("Estimate age")
    expect(session.get_card("Estimate")).to_contain_text("95% published range23 to 57 years")


def test_age_page_estimates_from_traits_with_gaps(session, client):
    rows = [f"{20 + 2 * index},{index // 6},{(index + 3) // 8}" for index in range(30)]
    upload_dataset(client, "page-traits", "vector", {"labels.csv": "\n".join(["target,rim,porosity", *rows])})
    run_training(client, "page-traits", "page-traits", learner="linear")
    page = session.open_page("/age")
    page.get_by_label("Model").select_option("page-traits")
    page.get_by_label("rim", exact=True).fill("3")
    response = session.capture_response(lambda: session.click_button("Estimate age"), "/v1/age/report")
    assert response["features"] == {"rim": "3", "porosity": None} and 50 < response["age_years"] < 66
    expect(session.get_card("Estimate")).to_contain_text(response["summary"]["interval"])


def test_age_page_runs_example_and_requires_side(session):
    session.expected_error_statuses = {422}
    page = session.open_page("/age")
    page.get_by_label("Model").select_option(MODEL)
    session.click_button("Try a generated bone")
    # Twelve people cannot support the 95% level that was requested, and the page must not claim it.
    expect(session.get_card("Estimate").locator("dt").first).to_have_text(
        re.compile(r"9[0-2](\.\d)?% prediction")
    )

    page.get_by_role("combobox", name="Side").select_option("From the anatomy")
    session.click_button("Estimate age")
    expect(page.locator("form [role=alert]")).to_contain_text("Side:")
    expect(page.locator("#result")).to_be_empty()


def test_model_page_plots_predicted_ages_and_coverage(session, client):
    evaluation = client.get(f"/v1/models/{MODEL}").json()["card"]["evaluation"]
    page = session.open_page(f"/models/{MODEL}")
    expect(page.get_by_role("img", name="Predicted against true age").locator("circle")).to_have_count(12)
    expect(page.get_by_role("img", name="Coverage by age").locator("rect")).to_have_count(
        len(evaluation["bands"])
    )
    assert session.read_table("All scores")[0][:2] == [
        "Mean absolute error (years)",
        f"{evaluation['scores']['mae']:.1f}",
    ]
    assert {row[0] for row in session.read_table("By sex")} == {"female", "male"}
    session.assert_fits_phone_viewport()


def test_age_page_without_webgl_offers_no_confirmation_of_an_unseen_face(session):
    page = session.open_page("/age")
    page.evaluate("() => { HTMLCanvasElement.prototype.getContext = () => null; }")
    session.drop_files("[name=mesh]", {"bone.stl": generate_bone_stl(40, edge_mm=1.5)})
    editor = page.locator("#mesh-editor")
    expect(editor).to_contain_text("no WebGL")
    expect(editor.get_by_role("status")).to_have_text(re.compile(r"The face was found[^.]*\.$"))
    expect(editor.get_by_role("button", name="Confirm the face")).to_be_hidden()
    expect(editor.get_by_label("A click on the bone will")).to_be_hidden()
    # Firefox would restore the fields on reload.
    expect(page.locator("#age")).to_have_attribute("autocomplete", "off")
