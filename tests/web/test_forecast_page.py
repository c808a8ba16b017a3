import csv

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.browser_session import XSS_PAYLOAD

ROUTE = "/v1/erml/forecast"


def parse_number(text):
    return float(text.replace(",", "").replace("\N{MINUS SIGN}", "-"))


def submit_forecast(session, series):
    session.page.get_by_role("textbox", name="Series").fill(series)
    return session.capture_response(lambda: session.click_button("Forecast"), ROUTE)


def test_forecast_page_shows_chart_table_and_backtest(session):
    page = session.open_page("/forecast")
    page.get_by_label("Unit of the values").fill(XSS_PAYLOAD[:40])
    page.get_by_label("Steps ahead").fill("3")
    response = submit_forecast(session, "Jahr;Wert\n2000;3,1\n2005;3,4\n2010;3,6\n2015;4,1\n2020;4,4")

    expect(session.get_card("Forecast")).to_contain_text("5 values, from 3.1 (year 2000) to 4.4 (year 2020)")
    expect(session.get_card("Forecast").locator("svg[role=img]")).to_contain_text(XSS_PAYLOAD[:40])
    expect(session.get_card("Backtest")).to_contain_text("repeating the last value")
    expected = [step[name] for step in response["forecast"] for name in ("time", "mean", "low", "high")]
    displayed = [
        parse_number(cell) for row in session.read_table("The forecast for each step") for cell in row
    ]
    assert displayed == pytest.approx(expected, abs=0.006)
    session.assert_fits_phone_viewport()

    with page.expect_download() as saved:
        page.get_by_role("link", name="Save as CSV").click()
    _, *rows = csv.reader(saved.value.path().read_text().splitlines())
    assert [float(cell) for row in rows for cell in row] == expected


def test_chart_marks_match_axis_ticks(session):
    page = session.open_page("/forecast")
    submit_forecast(session, "2000\t100\n2001\t150\n2002\t200\n2003\t300\n2004\t350")
    fan = session.get_card("Forecast").locator("svg[role=img]")
    dot = fan.locator("circle", has=page.locator("title", has_text="2002: 200"))

    def interpolate_axis_value(ticks, axis, position):
        """Return the data value at pixel `position`, fitted to the tick labels."""
        labels = fan.locator(ticks).all_text_contents()
        lines = fan.locator(ticks).evaluate_all(
            f"all => all.map(text => text.previousSibling.{axis}1.baseVal.value)"
        )
        return np.polyval(np.polyfit(lines, list(map(parse_number, labels)), 1), float(position))

    x, y = dot.get_attribute("cx"), dot.get_attribute("cy")
    assert interpolate_axis_value("text:not([class])", "x", x) == pytest.approx(2002, abs=0.01)
    assert interpolate_axis_value("text.end", "y", y) == pytest.approx(200, abs=2)


def test_chart_has_distinct_ticks_for_extreme_series(session):
    page = session.open_page("/forecast")
    extreme_series = [
        [7] * 5,
        [0] * 5,
        [-5, -3, -1, 2],
        [1e-30, 2e-30, 4e-30],
        [1e40, 2e40, 4e40],
        [1e9 + 1, 1e9 + 2, 1e9 + 4],
    ]
    for values in extreme_series:
        submit_forecast(session, "\n".join(map(str, values)))
        ticks = session.get_card("Forecast").locator("text.end")
        expect(ticks.first).to_be_visible()
        displayed = [parse_number(text) for text in ticks.all_text_contents()]
        assert displayed == sorted(set(displayed))
        assert displayed[0] <= min(values) <= max(values) <= displayed[-1]
        expect(page.locator("#result")).not_to_contain_text("NaN")


def test_forecast_page_runs_example_and_sends_bounds(session):
    page = session.open_page("/forecast")
    assert (
        session.capture_response(lambda: session.click_button("Try an example"), ROUTE)["settings"]["model"]
        == "chosen"
    )
    expect(session.get_card("Forecast")).to_contain_text("The season repeats every 12 steps")
    assert session.read_table("The forecast for each step")[0][0] == "2025-01"
    page.get_by_text("Set the bounds yourself").click()
    for label, value in {"Minimum growth rate": 0, "Maximum growth rate": 0.1, "Noise bound": 400}.items():
        page.get_by_label(label).fill(str(value))
    assert session.capture_response(lambda: session.click_button("Forecast"), ROUTE)["settings"][
        "rate_bounds"
    ] == [0, 0.1]
    expect(session.get_card("Parameter densities")).to_contain_text("your bounds")
    expect(session.get_card("Forecast")).to_contain_text("the spread that the bounds allow")
    expect(page.locator("svg[role=img]")).to_have_count(5)


def test_forecast_page_reads_file_and_names_its_own_fields_in_errors(session, tmp_path):
    session.expected_error_statuses = {422}
    page = session.open_page("/forecast")
    (tmp_path / "sales.csv").write_text(
        "month;a;b\n01.2023;1;12,345\n02.2023;2;13,010\n04.2023;4;14,490\n05.2023;9;15,230"
    )
    page.locator("input[type=file]").set_input_files(tmp_path / "sales.csv")
    session.click_button("Forecast")
    expect(page.locator("form [role=alert]")).to_contain_text("set Decimal mark to Point if it means 12345")
    page.get_by_label("Decimal mark").select_option(".")
    session.click_button("Forecast")
    expect(page.locator("form [role=alert]")).to_contain_text("'a', 'b'. Set Column to the one to forecast.")
    page.get_by_role("textbox", name="Column", exact=True).fill("b")
    session.click_button("Forecast")
    expect(session.get_card("Forecast")).to_contain_text(
        "4 values, from 12,345 (2023-01) to 15,230 (2023-05)"
    )
    expect(session.get_card("Forecast")).to_contain_text("Missing values were bridged")


def test_forecast_page_reports_row_of_invalid_value(session):
    session.expected_error_statuses = {422}
    page = session.open_page("/forecast")
    submit_forecast(session, "410\n436\n47l\n489")
    expect(page.locator("form [role=alert]")).to_contain_text("row 3")
