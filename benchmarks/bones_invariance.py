"""Measure through HTTP how much an age estimate changes when a real bone is exported differently.

The model is trained on the reference bones with added ripples, whose depth decreases with a synthetic age.
The left bones are estimated with ripples and the right ones without.
The optional argument is the learner (default `auto`).
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.learn_sets import get_reference_directory, print_table
from tests.support.calls import run_training, upload_dataset
from tests.support.hips import load_pubic_bones
from tests.support.meshes import (
    SURFACE_PRESERVING_TRANSFORMS,
    VERTEX_PRESERVING_TRANSFORMS,
    ScanFixture,
    add_noise,
    add_ripples,
    export_mesh,
)
from tests.support.servers import run_server

MIN_AGE, MAX_AGE, MAX_DEPTH_MM = 20, 80, 0.5
NOISE = {
    "four times the triangles, noise of 0.02 mm": lambda mesh, side, rng: ScanFixture(
        add_noise(mesh.subdivide(), rng, 0.02), side
    )
}


def main(learner="auto"):
    rng = np.random.default_rng(0)
    bones = load_pubic_bones(get_reference_directory())
    people = sorted({person for person, _, _ in bones})
    ages = dict(
        zip(people, rng.permutation(np.linspace(MIN_AGE, MAX_AGE, len(people))).round(1), strict=True)
    )
    files, labels, scans = {}, ["mesh,target,group,side"], {"rippled": [], "plain": []}
    for person, side, mesh in bones:
        age = ages[person]
        rippled_mesh = add_ripples(
            mesh.subdivide(), MAX_DEPTH_MM * (MAX_AGE - age) / (MAX_AGE - MIN_AGE), rng
        )
        files[f"{person}-{side}.stl"] = export_mesh(rippled_mesh)
        labels.append(f"{person}-{side}.stl,{age},{person},{side}")
        if side == "left":
            scans["rippled"].append(ScanFixture(rippled_mesh, side))
        else:
            scans["plain"].append(ScanFixture(mesh, side))

    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(Path(directory) / "store") as server,
        server.client() as client,
    ):
        upload_dataset(client, "rippled", "mesh", {**files, "labels.csv": "\n".join(labels).encode()})
        run_training(client, "rippled", "rippled", learner=learner)
        evaluation = client.get("/v1/models/rippled").json()["card"]["evaluation"]
        print(
            f"`{learner}` estimates the synthetic age with a held-out mean error of "
            f"{evaluation['scores']['mae']:.1f} years (baseline: {evaluation['trivial']['mae']:.1f}).\n"
        )

        def estimate_ages(group):
            responses = (
                client.post("/v1/age", params=s.build_query(), files={"mesh": s.export_bytes()})
                for s in group
            )
            return np.array([response.raise_for_status().json()["age_years"] for response in responses])

        before = {name: estimate_ages(group) for name, group in scans.items()}

        def measure_shift(name, transform):
            after = estimate_ages(transform(scan.mesh, scan.side, rng) for scan in scans[name])
            return f"{np.abs(after - before[name]).max():.2f}"

        transforms = VERTEX_PRESERVING_TRANSFORMS | SURFACE_PRESERVING_TRANSFORMS | NOISE
        print_table(
            ["change", *scans],
            ([title, *(measure_shift(name, each) for name in scans)] for title, each in transforms.items()),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
