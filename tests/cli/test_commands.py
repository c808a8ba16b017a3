"""The client commands as real processes, against a dedicated server."""

import csv
import json
import os
import pty
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from tests.support.calls import build_vector_files, run_training, upload_dataset
from tests.support.manual import run_documented_commands
from tests.support.servers import SAMPLEWISE, run_server, wait_until

MARKUP_LABEL = "=[bold]x\x1b[2J"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Dedicated, because the demo adds an age model, which would change the shared server's default one.

    Unlike the other servers it is not forked, so that the start-up and its lazy imports are tested too.
    """
    with run_server(tmp_path_factory.mktemp("client") / "store", executable=SAMPLEWISE) as live_server:
        yield live_server


@pytest.fixture(scope="module")
def demo(server, tmp_path_factory):
    """The demo's directory, and the output of the README's commands, which include the demo."""
    directory = tmp_path_factory.mktemp("readme") / "samplewise-demo"
    directory.mkdir()
    (directory / "case.html").write_text("An earlier case")
    return directory, run_documented_commands("README.md", server, directory.parent)


def run_json(server, *arguments, exit_code=0):
    process = server.run(*arguments, "--json")
    assert process.returncode == exit_code, process.stderr
    return json.loads(process.stdout)


def run_csv(server, *arguments, exit_code=0):
    process = server.run(*arguments, "--csv")
    assert process.returncode == exit_code, process.stderr
    return list(csv.DictReader(process.stdout.splitlines()))


def write_vectors(path, records=40):
    rng = np.random.default_rng(0)
    rows = [(["plain", MARKUP_LABEL][n % 2], n % 2 + rng.normal(0, 0.3)) for n in range(records)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("target", "x"), *rows])
    return path


def test_readme_commands_print_every_step_and_save_case_report(demo):
    directory, stdout = demo
    for expected in (
        '"decision":"match"',
        "decision     match",
        "demo-age@1",
        "p_vs_stats",
        "age_years",
        "2040",
        "not for casework",
    ):
        assert expected in stdout
    assert "demo-age" in (directory / "case-2.html").read_text(encoding="utf-8")
    assert (directory / "case.html").read_text() == "An earlier case"


def test_match_pairs_directories_by_name_and_isolates_errors(server, demo, tmp_path):
    pairs = demo[0] / "pairs"
    for directory, source, names in (
        ("photos", "photo-001.jpg", ['a "1".jpg', "b.jpg", "unpaired.jpg", "z.JPG", "._a.jpg"]),
        ("scans", "scan-001.jpg", ['A "1".jpeg', "b.jpg", "z.jpg"]),
    ):
        (tmp_path / directory).mkdir()
        for name in names:
            shutil.copy(pairs / source, tmp_path / directory / name)
    (tmp_path / "photos" / "b.jpg").write_text("not a image")
    rows = run_csv(server, "match", tmp_path / "photos", tmp_path / "scans", exit_code=1)
    assert [row["decision"] for row in rows] == ["match", "", "", "match"]
    assert rows[1]["error"].startswith("mobile:")
    assert "no file of this name" in rows[2]["error"]


def test_match_sends_subdirectory_or_several_arguments_as_one_document(server, demo, tmp_path):
    photos = [tmp_path / "photos" / "claim" / f"{number}.jpg" for number in (1, 2)]
    scan = tmp_path / "scans" / "Claim.jpg"
    for path in (*photos, scan):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(demo[0] / "pairs" / ("scan-001.jpg" if path == scan else "photo-001.jpg"), path)
    (result,) = run_json(server, "match", tmp_path / "photos", tmp_path / "scans", "--allow=stamps")
    assert (result["decision"], len(result["pages"])) == ("match", 2)
    rejected = run_json(server, "match", *photos, scan, "--ignore=2,0,0,1,1", exit_code=1)
    assert rejected["files"] == result["files"]
    assert "page 2 does not exist" in rejected["error"]["detail"]


def test_match_reads_pairs_from_labels_file(server, demo):
    same, refilled = run_json(server, "match", demo[0] / "pairs")
    assert same["decision"] == "match" != refilled["decision"]
    assert refilled["files"]["standard"].endswith("other-001.jpg")


def test_age_reads_sides_from_labels_and_writes_one_report_per_scan(server, demo, tmp_path):
    for name in ("one/bone.stl", "two/bone.stl"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(demo[0] / "case.stl", tmp_path / "in" / name)
    (tmp_path / "in" / "labels.csv").write_text("mesh;side\none\\bone.stl;R\nabsent.stl;L\n")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "bone.stl.html").write_text("An earlier case")
    options = ["--side", "left", "--level", 0.8, "--report", tmp_path / "out", "--case", "Case 17"]
    listed, missing, unlisted = run_json(server, "age", tmp_path / "in", *options, exit_code=1)
    assert (listed["settings"]["side"], unlisted["settings"]["side"]) == ("right", "left")
    assert listed["interval"]["level"] == 0.8
    assert "missing" in missing["error"]["detail"]
    reports = [path.read_text(encoding="utf-8") for path in (tmp_path / "out").iterdir()]
    assert sorted("Case 17" in report for report in reports) == [False, True, True]


def test_commands_upload_train_promote_roll_back_and_delete(server, tmp_path):
    uploaded = server.run(
        "datasets", "upload", "marks", write_vectors(tmp_path / "t.csv"), "--kind", "vector"
    )
    assert r"=[bold]x\x1b[2J (20)" in uploaded.stdout
    assert run_csv(server, "datasets", "show", "marks")[0]["records"] == "40"
    assert [row["dataset"] for row in run_csv(server, "datasets", "list", "marks")] == ["marks@1"]

    first = run_json(server, "train", "marks", "marker", "--learner", "linear", "--set", "seed=3")
    assert (first["request"]["seed"], first["result"]["champion"]) == (3, True)
    queued = run_json(server, "train", "marks", "marker", "--learner", "linear", "--no-wait")
    assert "samplewise models promote marker@2" in server.run("jobs", "wait", queued["id"]).stdout
    assert [job["id"] for job in run_json(server, "jobs", "list", "--limit", 1)] == [queued["id"]]

    assert run_json(server, "models", "promote", "marker@2")["version"] == 2
    assert [row["aliases"] for row in run_csv(server, "models", "list", "marker")] == ["champion", ""]
    assert run_json(server, "models", "rollback", "marker")["version"] == 1
    with server.client() as client:
        assert run_json(server, "models", "show", "marker") == client.get("/v1/models/marker").json()
    assert "marker@1 (champion)" in server.run("models", "show", "marker").stdout
    assert {"marker", "scan-match"} <= {row["model"] for row in run_csv(server, "models", "list")}
    assert float(run_csv(server, "evaluate", "marker", "marks")[0]["accuracy"]) > 0.8

    assert server.run("datasets", "delete", "marks").returncode == 1
    for command in ("models retire marker", "models delete marker", "datasets delete marks"):
        assert server.run(*command.split()).returncode == 0
    assert run_json(server, "datasets", "list", "marks") == []


def test_promote_and_rollback_to_other_inputs_require_force(server):
    with server.client() as client:
        for feature_count in (1, 2):
            features = [[x % 7 + 0.5, x % 5 + 0.5][:feature_count] for x in range(40)]
            upload_dataset(client, "forced", "vector", build_vector_files(features, range(40)))
            run_training(client, "forced", "forced", learner="linear")
    for command, expected_version in ((["promote", "forced@2"], 2), (["rollback", "forced"], 1)):
        assert server.run("models", *command).returncode == 1
        assert run_json(server, "models", *command, "--force")["version"] == expected_version


def test_upload_error_lists_every_invalid_row(server, tmp_path):
    (tmp_path / "labels.csv").write_text("mesh,target\n" + "".join(f"{n}.stl,{n}\n" for n in range(5)))
    process = server.run("datasets", "upload", "bad", tmp_path, "--kind", "mesh")
    assert (process.returncode, process.stdout) == (1, "")
    assert [process.stderr.count(f"'{n}.stl' is missing") for n in range(5)] == [1] * 5


def test_wait_exits_with_1_for_cancelled_job(server, demo):
    job = run_json(server, "train", "demo-bones", "never", "--set", "budget=100", "--no-wait")
    assert run_json(server, "jobs", "cancel", job["id"])["state"] == "cancelled"
    assert run_json(server, "jobs", "wait", job["id"], exit_code=1)["state"] == "cancelled"


def test_upload_draws_progress_on_terminal_and_keeps_stdout_valid_json(server, tmp_path):
    primary, secondary = pty.openpty()
    command = [
        SAMPLEWISE,
        "datasets",
        "upload",
        "shown",
        write_vectors(tmp_path / "t.csv"),
        "--kind=vector",
        "--json",
    ]
    process = subprocess.run(command, env=server.env, stdout=subprocess.PIPE, stderr=secondary, check=True)
    terminal_output = os.read(primary, 65536)
    os.close(primary)
    os.close(secondary)
    assert b"validating" in terminal_output
    assert json.loads(process.stdout)["records"] == 40


@pytest.mark.parametrize(
    "command",
    [
        "models list --json --csv",
        "models delete m/aliases/champion",
        "train d m --set seed",
        "jobs list --url ftp://",
    ],
)
def test_usage_error_exits_with_2(server, command):
    assert server.run(*command.split()).returncode == 2


def test_age_replaces_existing_report_only_with_overwrite(server, demo, tmp_path):
    report = tmp_path / "report.html"
    report.write_text("An earlier case")
    arguments = ["age", demo[0] / "case.stl", "--side=right", "--report", report]
    process = server.run(*arguments)
    assert (process.returncode, report.read_text()) == (1, "An earlier case")
    assert "--overwrite" in process.stderr
    assert run_json(server, *arguments, "--overwrite")["report"] == str(report)
    assert "demo-age" in report.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["case.stl", "pairs/labels.csv"])
def test_demo_does_not_overwrite_edited_file(server, demo, tmp_path, name):
    shutil.copytree(demo[0] / "pairs", tmp_path / "pairs")
    (tmp_path / name).write_text("edited")
    process = server.run("demo", tmp_path)
    assert (process.returncode, (tmp_path / name).read_text()) == (1, "edited")
    assert name in process.stderr


@pytest.mark.parametrize("resource", ["datasets", "models"])
def test_delete_prompts_on_terminal_only_for_every_version(server, resource):
    def run_delete(*arguments, reply=""):
        primary, secondary = pty.openpty()
        with os.fdopen(primary, "wb", buffering=0) as keyboard, os.fdopen(secondary) as terminal:
            keyboard.write(f"{reply}\n".encode())
            return server.run(resource, "delete", *arguments, stdin=os.ttyname(terminal.fileno()))

    name = f"confirmed-{resource}"
    with server.client() as client:
        upload_dataset(
            client, name, "vector", build_vector_files([[x % 7 + 0.5] for x in range(40)], range(40))
        )
        if resource == "models":
            run_training(client, name, name, learner="linear")
            client.delete(f"/v1/models/{name}/aliases/champion").raise_for_status()
        assert run_delete(name).returncode == 1
        assert client.get(f"/v1/{resource}/{name}@1").status_code == 200
        assert f"Delete every version of '{name}'?" in run_delete(name, reply="y").stderr
        assert client.get(f"/v1/{resource}/{name}@1").status_code == 404
    for arguments in ([f"{name}@1"], [name, "--yes"]):
        assert run_delete(*arguments).stderr.startswith("error:")


def test_rejected_key_exits_with_4_during_upload(start_server, tmp_path):
    server = start_server("--no-worker")
    key = server.run("keys", "create", "operator").stdout.strip()
    wait_until(lambda: server.run("models", "list").returncode == 4)
    (tmp_path / "large.zip").write_bytes(bytes(30 * 2**20))
    with_key = replace(server, env=server.env | {"SAMPLEWISE_API_KEY": key})
    assert with_key.run("models", "list").returncode == 0
    assert with_key.run("datasets", "upload", "x", tmp_path / "large.zip", "--kind", "mesh").returncode == 4


def test_forecast_prints_dated_steps_and_reports_failed_series(server, tmp_path):
    (tmp_path / "sales.csv").write_text("month;=old;new\n202311;10;\n202312;20;\n202401;30;4\n202402;40;5")
    rows = run_csv(server, "forecast", tmp_path / "sales.csv", "--horizon", "2", "--cap", "900", exit_code=1)
    assert [(row["series"], row["date"]) for row in rows] == [
        ("'=old", "2024-03-01"),
        ("'=old", "2024-04-01"),
    ]
    assert float(rows[0]["mean"]) == pytest.approx(50, abs=3)
