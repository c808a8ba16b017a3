"""Workloads of the web pages in Chromium. Each baseline is the SDK's call for the same result."""

from functools import partial
from pathlib import Path

from benchmarks.speed.bones import train_age_model, write_bone
from benchmarks.speed.inputs import (
    HIP,
    encode_document,
    encode_photo,
    encode_scan,
    generate_gamma_dataset,
    generate_photo,
    generate_series,
    unique_names,
    write_files,
)
from benchmarks.speed.learning import run_training, upload_gamma_dataset
from benchmarks.speed.timing import Workload
from tests.support.browser import launch_browser, open_page

# It resolves once the result's images are decoded and a frame with them has been drawn.
_SUBMIT_SCRIPT = """async () => {
    const form = document.querySelector("main form");
    const rendered = new Promise((resolve, reject) => {
        const observeChildren = (node, callback) =>
            new MutationObserver(() => node.firstChild && callback(node.textContent))
            .observe(node, {childList: true});
        observeChildren(document.getElementById("result"), resolve);
        observeChildren(form.querySelector(":scope > [role=alert]"), reject);
    });
    if (!form.checkValidity()) throw "a required field is empty";
    form.requestSubmit();
    await rendered;
    const images = document.querySelectorAll("#result img:not([loading=lazy])");
    await Promise.all([...images].map((image) => image.decode()));
    await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
}"""
_IS_RENDERED_SCRIPT = "(selector) => document.querySelector(`main:not([aria-busy]) ${selector}`)"


def _fill_form(page, form_selector, fields):
    """`fields` maps the names in the form to text, or to the paths of files."""
    for name, value in fields.items():
        field = page.locator(f"{form_selector} [name={name}]")
        if isinstance(value, Path | list):
            field.set_input_files(value)
        else:
            field.evaluate("(field, value) => field.value = value", value)


def _define_workloads(page, client, directory):
    def build_submission(address, baseline, **fields):
        open_page(page, address)
        _fill_form(page, "main form", fields)
        return Workload(partial(page.evaluate, _SUBMIT_SCRIPT), baseline)

    def build_navigation(address, form_selector, result_selector, baseline, build_fields):
        def submit_form():
            open_page(page, address)
            _fill_form(page, form_selector, build_fields())
            page.locator(form_selector).evaluate("(form) => form.requestSubmit()")
            page.wait_for_function(_IS_RENDERED_SCRIPT, arg=result_selector, polling=20)

        return Workload(submit_form, baseline)

    def build_match(photos, scan):
        *mobile, standard = write_files(directory, [*photos, scan])
        call = partial(client.match, mobile, standard)
        return build_submission("/", call, mobile=mobile, standard=standard)

    def build_search(scale):
        client.add_document("page", "scan", encode_scan(0))
        [photo] = write_files(directory, [encode_photo("jpeg", 5 * scale)])
        return build_submission(
            "/search", partial(client.search, "page", photo), file=photo, collection="page"
        )

    def build_age(scale):
        train_age_model(client, directory)
        path = write_bone(directory, HIP, 100_000 * scale)
        workload = build_submission("/age", partial(client.estimate_age, path), mesh=path)
        page.wait_for_selector("#mesh-editor canvas")
        return workload

    def build_forecast(scale):
        series, horizon = "\n".join(map(str, generate_series(200 * scale))), 20 * scale
        call = partial(client.forecast, series=series, horizon=horizon)
        return build_submission("/forecast", call, series=series, horizon=horizon)

    def build_upload(scale):
        (path := directory / "upload.zip").write_bytes(generate_gamma_dataset(5000 * scale).archive)
        call = partial(client.upload_dataset, "upload", path, kind="sample")
        fields = {"file": path, "kind": "sample"}
        return build_navigation(
            "/datasets", "#upload", "#summary h2", call, lambda: fields | {"name": next(unique_names)}
        )

    def build_training(scale):
        name = upload_gamma_dataset(client, 500 * scale).name
        return build_navigation(
            f"/datasets/{name}",
            "#train",
            "#result *",
            partial(run_training, client, name, learner="linear"),
            lambda: {"model": next(unique_names), "learner": "linear"},
        )

    def build_review(scale):
        for entry in client.list_matches(state="open"):
            client.delete_match(entry.id)
        match = client.match(encode_photo("jpeg", 5 * scale), encode_scan(0), keep="all")

        def open_review():
            page.goto("/review")
            page.wait_for_function(_IS_RENDERED_SCRIPT, arg="#same:enabled", polling=20)

        return Workload(open_review, partial(client.get_match_evidence, match.id))

    yield "Match, JPEG of 5 MP", lambda scale: build_match([encode_photo("jpeg", 5 * scale)], encode_scan(0))
    yield (
        "Match, 1 page",
        lambda scale: build_match(map(generate_photo, range(scale)), encode_document(scale)),
    )
    yield "Search, JPEG of 5 MP", build_search
    yield "Age, hip of 100,000 triangles", build_age
    yield "Forecast, 200 values and 20 steps", build_forecast
    yield "open Review, JPEG of 5 MP", build_review
    yield "open Datasets and upload 5,000 records", build_upload
    yield "open a dataset of 500 records and train `linear`", build_training


def define_pages(server, client, directory):
    with launch_browser() as browser, browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(120_000)
        yield from _define_workloads(context.new_page(), client, directory)
