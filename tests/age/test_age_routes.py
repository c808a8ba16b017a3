import base64
import hashlib
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import trimesh

from app.age.geometry.settings import REGION_SAMPLES
from app.synthetic.bones import generate_bone_stl, write_bones
from tests.support.calls import run_training, upload_dataset
from tests.support.meshes import add_noise, add_ripples, build_mesh, export_mesh, generate_bone_mesh
from tests.support.servers import run_server

MARKUP = "<script>alert(1)</script><img src=x>"
JSON = {"accept": "application/json"}
CASE = generate_bone_stl(30, seed=1001)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A dedicated server, because /v1/age depends on the number of age models."""
    directory = tmp_path_factory.mktemp("lab")
    write_bones(directory / "bones", people=30)
    labels = directory / "bones" / "labels.csv"
    header, *rows = labels.read_text().replace("female", MARKUP).splitlines()
    labels.write_text("\n".join([f"{header},scanner", *(f"{row},generator" for row in rows)]))
    with run_server(directory / "store") as server, server.client() as client:
        client.before_any_model = post_scan(client)
        client.phase_before_any_model = client.post(
            "/v1/age/report", params={"phase": "3", "sex": "F"}, headers=JSON
        )
        upload_dataset(client, "bones", "mesh", directory / "bones")
        run_training(client, "bones", "age", learner="linear")
        client.with_one_model = post_scan(client, model=None)
        run_training(client, "bones", "paper", learner="linear", measuring={"samples": ["d1"]})
        client.training_scan = (directory / "bones" / "bone-001.stl").read_bytes()
        yield client


def post_scan(client, data=CASE, route="/v1/age", filename="case.stl", headers=None, **query):
    query = {"side": "right", "model": "age" if hasattr(client, "before_any_model") else None, **query}
    params = {name: value for name, value in query.items() if value is not None}
    return client.post(route, params=params, files={"mesh": (filename, data)}, headers=headers)


def post_features(client, data=CASE, model=None, **query):
    return post_scan(client, data, "/v1/features/mesh", model=model, **query)


def test_age_without_model_explains_how_to_train_one(client):
    assert client.before_any_model.status_code == 409
    assert "samplewise train" in client.before_any_model.json()["detail"]


def test_model_parameter_is_optional_only_with_one_model(client):
    assert client.with_one_model.json()["model"] == {"name": "age", "version": 1}
    response = post_scan(client, model=None)
    assert response.status_code == 409 and "age, paper" in response.json()["detail"]


def test_estimate_includes_provenance_and_is_audited(client):
    body = post_scan(client).json()
    assert body["age_years"] == pytest.approx(30, abs=8)
    assert body["interval"]["low"] < body["age_years"] < body["interval"]["high"]
    assert body["interval"]["level"] == 0.95
    assert body["sha256"] == hashlib.sha256(CASE).hexdigest()
    assert body["validated_error"]["mae_years"] < body["validated_error"]["trivial_mae_years"] / 2
    assert body["reference"] == {
        "scans": 30,
        "people": 30,
        "youngest_years": 18,
        "oldest_years": 85,
        "generated": True,
    }
    assert len(body["warnings"]) == 1 and "not for casework" in body["warnings"][0]
    entry = client.get("/v1/audit", params={"sha256": body["sha256"]}).json()["items"][0]
    assert (entry["action"], entry["answer"]["age_years"]) == ("age", body["age_years"])


def test_unsupported_level_returns_widest_interval_with_warning(client):
    body = post_scan(client, level=0.999).json()
    assert 0.95 <= body["interval"]["level"] < 0.999
    assert any("too few" in warning for warning in body["warnings"])


@pytest.mark.parametrize(
    ("aspect", "build_scan"),
    [
        ("resolution", lambda: generate_bone_stl(30, edge_mm=1.5)),
        ("size", lambda: generate_bone_stl(30, size=0.75)),
    ],
)
def test_scan_outside_reference_range_produces_warning(client, aspect, build_scan):
    assert any(
        f"unlike the reference scans in {aspect}" in w
        for w in post_scan(client, build_scan()).json()["warnings"]
    )


def test_large_disconnected_component_is_discarded_with_warning(client):
    bone = generate_bone_mesh(seed=1001)
    body = post_scan(
        client, export_mesh(bone + trimesh.creation.icosphere(2, 6).apply_translation([300, 0, 0]))
    ).json()
    assert body["age_years"] == pytest.approx(post_scan(client).json()["age_years"], abs=0.05)
    assert any("Loose pieces" in warning for warning in body["warnings"])


@pytest.mark.parametrize(
    ("request_parts", "status", "code"),
    [
        ({"side": None}, 422, "side_required"),
        ({"data": export_mesh(trimesh.creation.icosphere(3, 15))}, 422, "not_a_symphysis"),
        ({"face": "1e6,0,0"}, 422, "invalid_input"),
        ({"prior": "flat"}, 422, "invalid_input"),
        ({"phase": "VII"}, 422, "invalid_input"),
        ({"sex": "both"}, 422, "invalid_input"),
        ({"left_face": "1,2,3"}, 422, "invalid_input"),
        ({"model": "paper", "data": generate_bone_stl(30, size=1.6)}, 422, "crop_mismatch"),
        ({"units": "cm"}, 422, "implausible_size"),
        ({"crop": "1e9,0,0,1"}, 422, "empty_crop"),
        ({"level": "nan"}, 422, "invalid_input"),
        ({"data": CASE[:-70]}, 422, "truncated_file"),
        ({"data": b"not a mesh"}, 415, "unsupported_format"),
        ({"model": "scan-match"}, 422, "wrong_model_kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_request_returns_error_code(client, request_parts, status, code):
    response = post_scan(client, **request_parts)
    assert (response.status_code, response.json()["code"]) == (status, code)


def test_features_route_returns_all_or_requested_samples(client):
    assert tuple(post_features(client).json()["samples"]) == REGION_SAMPLES["scan"]
    assert list(post_features(client, samples="relief, d1").json()["samples"]) == ["d1", "relief"]
    for query in ({"samples": "d9"}, {"samples": "relief", "align": "none"}):
        assert post_features(client, **query).json()["detail"].startswith("samples: ")


def test_features_route_without_alignment_returns_raw_d1(client):
    body = post_features(
        client, export_mesh(build_mesh([[3, 4, 0], [-6, 8, 0], [0, 0, 0.5]], [[0, 1, 2]] * 2)), align="none"
    )
    d1 = body.json()["samples"]["d1"]
    assert (body.json()["triangles"], d1["count"], d1["stats"]["sum"]) == (2, 3, -4.5)


def test_d1_model_uses_only_d1(client):
    assert {name.split(".")[0] for name in post_features(client, model="paper").json()["features"]} == {"d1"}
    assert "Signed D1" in post_scan(client, route="/v1/age/report", model="paper").text


def test_evidence_is_included_only_on_request(client):
    assert post_scan(client).json()["evidence"] is None
    evidence = post_scan(client, evidence=True).json()["evidence"]
    assert [image["view"] for image in evidence["pictures"]] == ["face", "side"]
    relief = next(item for item in evidence["distributions"] if item["sample"] == "relief")
    assert len(relief["case"]) == len(relief["reference"]["median"])


class ReportParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.urls, self.text = set(), [], ""
        self.feed(html)
        self.text = re.sub(r"\s+", " ", self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_report_route_returns_estimate_and_self_contained_html(client):
    accept = {"accept": "application/json"}
    body = post_scan(
        client, route="/v1/age/report", filename=f"f{MARKUP}", case=f"c{MARKUP}", headers=accept
    ).json()
    page = ReportParser(body["report_html"])
    assert "<script" not in body["report_html"]
    assert not page.tags & {"script", "img", "link"}
    assert [url[:15] for url in page.urls] == ["data:image/png;"] * 2
    for expected in (
        *(f"{start}{MARKUP}" for start in ("f", "c", "Sex: ")),
        body["sha256"],
        body["summary"]["interval"],
        body["summary"]["age"],
        "age, version 1",
        "Not for casework",
        "compliance with no standard",
        "Signature",
    ):
        assert expected in page.text


def test_report_validates_the_level_of_its_interval(client):
    text = ReportParser(post_scan(client, route="/v1/age/report", level=0.99).text).text
    assert "96.7% prediction interval" in text
    assert "Inside their96.7% interval" in text


def test_report_without_alignment_has_no_image(client):
    run_training(client, "bones", "paper", learner="linear", measuring={"samples": ["d1"], "align": "none"})
    page = ReportParser(post_scan(client, route="/v1/age/report", model="paper@2").text)
    assert "Alignment: none" in page.text and not page.urls


def test_report_defaults_to_html(client):
    assert post_scan(client, route="/v1/age/report").headers["content-type"].startswith("text/html")


def test_phase_gives_published_range_and_report_without_model(client):
    body = client.phase_before_any_model.json()
    assert (body["model"], body["age_years"], body["warnings"]) == (None, 30.7, [])
    assert body["interval"] == {"low": 21, "high": 53, "level": 0.95}
    assert "Phase III" in ReportParser(body["report_html"]).text


def test_phase_without_sex_spans_both_sexes(client):
    body = client.post("/v1/age", data={"features": '{"suchey_brooks": 6}'}).json()
    assert (body["interval"]["low"], body["interval"]["high"]) == (34, 87)


def test_phase_that_contradicts_scan_produces_warning(client):
    body = post_scan(client, phase="I", sex="female").json()
    assert (
        body["suchey_brooks"]["low_years"] == 15
        and body["age_years"] == post_scan(client).json()["age_years"]
    )
    assert any("does not overlap" in warning for warning in body["warnings"])


@pytest.mark.parametrize("prior", ["reference", "uniform", "gompertz"])
def test_density_agrees_with_interval_and_probability_over(client, prior):
    body = post_scan(client, prior=prior, level=0.9, over=[30, 10]).json()
    ages, values = np.array(body["density"]["ages"]), np.array(body["density"]["values"])
    assert (ages[0], ages[-1], np.trapezoid(values, ages)) == (18, 85, pytest.approx(1))
    inside = (ages >= body["interval"]["low"]) & (ages <= body["interval"]["high"])
    assert np.trapezoid(values * inside, ages) == pytest.approx(0.9, abs=0.02)
    assert body["probability_over"]["30"] == pytest.approx(np.trapezoid(values * (ages > 30), ages), abs=0.03)
    assert any("threshold of 10 years" in warning for warning in body["warnings"])


def test_interval_stays_within_reference_ages_and_varies_with_case(client):
    young, old = (post_scan(client, generate_bone_stl(age, seed=7)).json()["interval"] for age in (18, 62))
    assert young["low"] == 18 and young["high"] - young["low"] < 0.7 * (old["high"] - old["low"])


@pytest.mark.parametrize(("right_age", "disagree"), [(30, False), (70, True)])
def test_left_and_right_give_one_estimate(client, right_age, disagree):
    files = {
        "left": generate_bone_stl(30, seed=3, side="left"),
        "right": generate_bone_stl(right_age, seed=3),
    }
    body = client.post("/v1/age/report", params={"model": "age"}, files=files, headers=JSON).json()
    assert [scan["settings"]["side"] for scan in body["scans"]] == ["left", "right"]
    assert body["age_years"] == pytest.approx(np.mean([scan["age_years"] for scan in body["scans"]]))
    assert any("sides disagree" in warning for warning in body["warnings"]) == disagree
    assert len(ReportParser(body["report_html"]).urls) == 4


def test_marked_face_repeats_the_located_one(client):
    located = post_scan(client).json()
    marked = post_scan(client, face=",".join(map(str, located["face"]["center"]))).json()
    assert (located["face"]["located_by"], marked["face"]["located_by"]) == ("search", "examiner")
    assert marked["age_years"] == pytest.approx(located["age_years"], abs=0.3)


def test_two_equally_plausible_faces_produce_warning_that_marks_each(client):
    young, old = (generate_bone_mesh(age, seed=5, edge_mm=0.7) for age in (20, 70))
    face = post_scan(client, export_mesh(young)).json()["face"]
    long_axis = np.linalg.svd(young.vertices - young.centroid, full_matrices=False)[2][0]
    pivot = face["center"] - 30 * np.array(face["normal"])
    both = young + old.apply_transform(trimesh.transformations.rotation_matrix(np.pi, long_axis, pivot))
    # A triangle joins the two bones, as a mount would; otherwise one would be discarded as a loose piece.
    lowest = np.argsort(young.vertices @ face["normal"])[:2]
    scan = export_mesh(build_mesh(both.vertices, [*both.faces, [*lowest, len(young.vertices) + lowest[0]]]))
    (warning,) = (text for text in post_scan(client, scan).json()["warnings"] if "Two surfaces" in text)
    marked = [post_scan(client, scan, face=point).json() for point in re.findall(r"face=(\S+\d)", warning)]
    assert sorted(body["age_years"] for body in marked) == pytest.approx([20, 70], abs=15)
    assert not any("Two surfaces" in text for body in marked for text in body["warnings"])


def test_excluded_damage_does_not_affect_estimate(client):
    mesh = generate_bone_mesh(60, seed=4)
    face = post_scan(client, export_mesh(mesh)).json()["face"]
    long_axis = np.linalg.svd(mesh.vertices - mesh.centroid, full_matrices=False)[2][0]
    center = face["center"] + 8 * long_axis
    depths = 1.5 * np.exp(-np.square(np.linalg.norm(mesh.vertices - center, axis=1) / 1.8))
    damaged = build_mesh(mesh.vertices - np.outer(depths, face["normal"]), mesh.faces)
    exclude = ",".join(map(str, [*center, 5]))

    def get_billowing(scan, **query):
        samples = post_features(client, export_mesh(scan), region="face", **query).json()["samples"]
        return samples["billowing"]["stats"]["mean"]

    assert get_billowing(damaged) > 1.2 * get_billowing(mesh)
    assert get_billowing(damaged, exclude=exclude) == pytest.approx(
        get_billowing(mesh, exclude=exclude), rel=0.05
    )
    assert any(
        "examiner excluded" in text
        for text in post_scan(client, export_mesh(damaged), exclude=exclude).json()["warnings"]
    )
    response = post_scan(client, export_mesh(mesh), exclude=",".join(map(str, [*face["center"], 12])))
    assert response.json()["code"] == "incomplete_face"


def test_training_case_is_flagged_by_file_or_reference(client):
    assert post_scan(client).json()["in_training_data"] is False
    assert post_scan(client, case="Person-002").json()["in_training_data"] is True
    assert (
        "This case is in the training data" in post_scan(client, client.training_scan, "/v1/age/report").text
    )


def test_range_warning_has_no_feature_names(client):
    noisy = add_noise(generate_bone_mesh(), np.random.default_rng(0), 0.3)
    warnings = " ".join(post_scan(client, export_mesh(noisy)).json()["warnings"])
    assert "outside the training data's range in its" in warnings and not re.search(
        r"[a-z][._][a-z]", warnings
    )


def test_report_prints_case_details_and_is_named_after_case(client):
    response = client.post(
        "/v1/age/report",
        params={"model": "age", "side": "right", "case": "2041/07 Novák"},
        files={"mesh": CASE},
        data={
            "features": '{"sex": "M", "population": "Czech"}',
            "condition": f"c{MARKUP}",
            "notes": f"n{MARKUP}",
        },
    )
    assert response.headers["content-disposition"].endswith("2041-07-Nov%C3%A1k-report.html")
    page = ReportParser(response.text)
    assert "script" not in page.tags
    for expected in (
        "Sexmale",
        "PopulationCzech",
        f"c{MARKUP}",
        f"n{MARKUP}",
        "Scannergenerator (30)",
        "Konigsberg",
    ):
        assert expected in page.text


@pytest.mark.parametrize(
    "features", ["[1]", "{", '{"a": [1]}', '{"height": 170}', '{"sex": "f", "SEX": "m"}']
)
def test_invalid_features_are_rejected(client, features):
    response = client.post(
        "/v1/age", params={"model": "age"}, files={"mesh": CASE}, data={"features": features}
    )
    assert response.status_code == 422 and response.json()["detail"].startswith("features: ")


def test_preview_reduces_mesh_and_locates_face(client):
    mesh = generate_bone_mesh(edge_mm=0.12)
    body = post_scan(client, export_mesh(mesh), "/v1/age/preview", model=None).json()
    vertices = np.frombuffer(base64.b64decode(body["vertices"]), "<f4").reshape(-1, 3) + body["origin"]
    preview = build_mesh(vertices, np.frombuffer(base64.b64decode(body["triangles"]), "<u4").reshape(-1, 3))
    assert len(preview.faces) < len(mesh.faces) / 2 and preview.area == pytest.approx(mesh.area, rel=0.03)
    assert np.linalg.norm(vertices - body["face"]["center"], axis=1).min() < 1


def test_traits_model_uses_sex_and_widens_interval_for_gaps(client):
    rng = np.random.default_rng(0)
    ages, is_female = rng.uniform(18, 90, 200).round(), rng.random(200) < 0.5
    scores = ((ages + 15 * is_female + rng.normal(0, 6, (2, 200))) // 12).astype(int)
    rows = [
        f"{age},{a},{b},{'F' if female else 'M'},auricular"
        for age, a, b, female in zip(ages, *scores, is_female, strict=True)
    ]
    upload_dataset(client, "traits", "vector", {"labels.csv": "\n".join(["target,TO,ST,sex,site", *rows])})
    run_training(client, "traits", "traits", learner="linear", covariates=["sex"])

    def post_traits(**features):
        return client.post(
            "/v1/age/report", files={"features": (None, json.dumps(features))}, headers=JSON
        ).json()

    female, male, partial = (
        post_traits(TO=4, ST=4, sex="female"),
        post_traits(TO=4, ST=4, sex="male"),
        post_traits(TO=4, sex="m"),
    )
    assert male["age_years"] - female["age_years"] == pytest.approx(15, abs=4)
    widths = [body["interval"]["high"] - body["interval"]["low"] for body in (male, partial)]
    assert widths[1] > 1.1 * widths[0] and partial["features"] == {"TO": 4, "ST": None, "sex": "M"}
    text = ReportParser(partial["report_html"]).text
    assert "Scored traits of the auricular surface" in text and "ST: not scored" in text
    assert post_traits(TO=None, ST=None)["code"] == "invalid_input"


def test_dataset_of_other_site_measures_whole_scan_and_rejects_other_crop(client):
    def export_dome(age, radius_mm=14):
        dome = add_ripples(trimesh.creation.icosphere(3, radius_mm), age / 100, np.random.default_rng(age), 9)
        return export_mesh(build_mesh(dome.vertices, dome.faces[dome.triangles_center[:, 2] > 0]))

    ages = range(20, 80, 6)
    files = {f"{age}.stl": export_dome(age) for age in ages}
    labels = "mesh,target,site\n" + "".join(f"{age}.stl,{age},Acetabulum\n" for age in ages)
    upload_dataset(client, "sockets", "mesh", files | {"labels.csv": labels})
    run_training(client, "sockets", "sockets", learner="linear")
    body = post_scan(client, export_dome(45), "/v1/age/report", headers=JSON, model="sockets").json()
    assert (body["site"], body["face"], body["settings"]["region"]) == ("acetabulum", None, "scan")
    assert "scan of the acetabulum" in body["report_html"] and "symphys" not in body["report_html"]
    assert post_scan(client, export_dome(45, 20), model="sockets").json()["code"] == "crop_mismatch"


def test_phase_is_spelled_as_in_training_and_unseen_category_widens_interval(client):
    rng = np.random.default_rng(0)
    phases, scores = rng.integers(1, 7, 200), rng.integers(0, 3, 200)
    ages = 15 + 4 * phases + 20 * scores + rng.normal(0, 2, 200)
    rows = [f"{age:.0f},Phase {p},{'abc'[s]}" for age, p, s in zip(ages, phases, scores, strict=True)]
    upload_dataset(client, "phases", "vector", "\n".join(["target,phase,wear", *rows]).encode())
    run_training(client, "phases", "phases", learner="linear", covariates=["phase", "wear"])
    known, unseen = (
        client.post(
            "/v1/age?model=phases&phase=IV", data={"features": json.dumps({"phase": None, "wear": wear})}
        ).json()
        for wear in "bz"
    )
    assert known["features"] == {"phase": "Phase 4", "wear": "b"}
    widths = [body["interval"]["high"] - body["interval"]["low"] for body in (known, unseen)]
    assert widths[1] > 2 * widths[0]


def test_age_band_with_one_person_is_merged(client):
    rows = [f"{age},{age // 3}" for age in [*range(20, 60), 90]]
    upload_dataset(client, "skewed", "vector", "\n".join(["target,score", *rows]).encode())
    run_training(client, "skewed", "skewed", learner="linear")
    body = client.post("/v1/age?model=skewed", data={"features": '{"score": 10}'}).json()
    assert [band["records"] for band in body["validated_error"]["by_age"]] == [24, 17]
