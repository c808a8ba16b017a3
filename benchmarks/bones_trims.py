"""Measure through HTTP how much an age estimate depends on the trim and the triangulation of a real hip bone.

Each face gets generated furrows whose depth decreases with a synthetic age. The people are split into two
folds, and each is estimated by a model that was trained on the other's 30 mm trims. The optional argument is
the learner (default `auto`).
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.learn_sets import get_reference_directory, print_table
from tests.support.calls import run_training, upload_dataset
from tests.support.hips import MAX_AGE, MIN_AGE, add_furrows, load_hips, trim_mesh
from tests.support.meshes import apply_random_pose, export_mesh, resample_mesh, subdivide_half
from tests.support.servers import run_server

AGES_PER_PERSON = 3
TRIM_RADII_MM = (22, 24, 26, 28, 30, 32)
REMESHINGS = {
    "four times the triangles": lambda mesh, _: mesh.subdivide(),
    "one half retriangulated": subdivide_half,
    "resampled on a 0.4 mm grid": lambda mesh, _: resample_mesh(mesh, 0.4),
}


def train_model(client, name, hips, learner, rng):
    ages = rng.permutation(np.linspace(MIN_AGE, MAX_AGE, AGES_PER_PERSON * len(hips)).round(1))
    files, labels = {}, ["mesh,target,group"]
    for index, (hip, age) in enumerate(zip(hips * AGES_PER_PERSON, ages, strict=True)):
        files[f"{index}.ply"] = export_mesh(
            trim_mesh(add_furrows(hip, age, rng), hip.face_center, 30), "binary PLY"
        )
        # One person cannot have several ages in a dataset, so each copy is a group of its own.
        labels.append(f"{index}.ply,{age},copy-{index}")
    upload_dataset(client, name, "mesh", {**files, "labels.csv": "\n".join(labels)})
    run_training(client, name, name, learner=learner)


def main(learner="auto"):
    hips, rng = load_hips(get_reference_directory()), np.random.default_rng(0)
    shifts, errors = defaultdict(list), []
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(Path(directory) / "store") as server,
        server.client() as client,
    ):

        def estimate_age(model, mesh):
            files = {"mesh": export_mesh(apply_random_pose(mesh, rng), "binary PLY")}
            return (
                client.post("/v1/age", params={"model": model}, files=files).json().get("age_years", np.inf)
            )

        for fold in range(2):
            model = f"fold-{fold}"
            train_model(client, model, hips[1 - fold :: 2], learner, rng)
            for hip in hips[fold::2]:
                age = rng.uniform(MIN_AGE + 5, MAX_AGE - 5)
                mesh = add_furrows(hip, age, rng)
                whole = estimate_age(model, mesh)
                errors.append(abs(whole - age))
                trims = {radius: trim_mesh(mesh, hip.face_center, radius) for radius in TRIM_RADII_MM}
                ages = {radius: estimate_age(model, trim) for radius, trim in trims.items()}
                shifts["whole bone to each trim of 22 to 32 mm"] += [
                    abs(each - whole) for each in ages.values()
                ]
                shifts["range over the whole bone and all trims"].append(np.ptp([whole, *ages.values()]))
                for title, remesh in REMESHINGS.items():
                    shifts[title].append(abs(estimate_age(model, remesh(trims[30], rng)) - ages[30]))
    print(f"The mean error of the synthetic age on the whole bones is {np.mean(errors):.1f} years.\n")
    print_table(
        ["change (a rejection counts as infinite)", "median", "90th percentile", "maximum"],
        (
            [title, *(f"{x:.2f}" for x in np.quantile(values, (0.5, 0.9, 1), method="higher"))]
            for title, values in shifts.items()
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
