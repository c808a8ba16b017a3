"""Workloads of mesh features, age estimation and training on meshes."""

from functools import partial

import numpy as np
import trimesh
from scipy import stats

from app.synthetic.bones import write_bones
from benchmarks.speed.inputs import HIP, PUBIC_BONE, load_subdivided_bone, unique_names
from benchmarks.speed.timing import Workload
from tests.support.meshes import FORMATS, export_mesh


def run_trimesh_script(path):
    vertices = trimesh.load_mesh(path).vertices
    d1 = np.where(vertices[:, 0] >= 0, 1, -1) * np.linalg.norm(vertices, axis=1)
    return stats.describe(d1), np.quantile(d1, [0.1, 0.25, 0.5, 0.75, 0.9])


def write_bone(directory, name, triangle_count, file_format="binary STL"):
    path = directory / f"{triangle_count}-{file_format}.{file_format.split()[-1].lower()}"
    if not path.exists():
        path.write_bytes(export_mesh(load_subdivided_bone(name, triangle_count), file_format))
    return path


def train_age_model(client, directory):
    if not (directory / "bones").exists():
        write_bones(directory / "bones", people=20)
        client.upload_dataset("bones", directory / "bones", kind="mesh")
        client.wait_for_job(client.submit_training("bones", "age", learner="linear").id)


def define_d1(server, client, directory):
    http_client = server.client()

    def build_d1(file_format, triangle_count, min_rounds, scale):
        path = write_bone(directory, PUBIC_BONE, triangle_count * scale, file_format)

        def post_mesh():
            with path.open("rb") as file:
                query = {"samples": "d1", "align": "none"}
                http_client.post("/v1/features/mesh", params=query, files={"mesh": file}).raise_for_status()

        return Workload(post_mesh, partial(run_trimesh_script, path), min_rounds=min_rounds)

    yield "binary STL, 85,000 triangles", partial(build_d1, "binary STL", 85_000, 5)
    for file_format in list(FORMATS)[1:]:
        yield f"{file_format}, 30,000 triangles", partial(build_d1, file_format, 30_000, 1)


def define_age(server, client, directory):
    train_age_model(client, directory)

    def build_hip_workload(method, scale):
        path = write_bone(directory, HIP, 100_000 * scale)
        if method == client.estimate_age:
            return Workload(partial(method, path), partial(trimesh.load_mesh, path), ("age", path))
        return Workload(partial(method, path))

    yield "age, hip of 100,000 triangles", partial(build_hip_workload, client.estimate_age)
    yield "the same, case report", partial(build_hip_workload, client.create_age_report)
    yield "the same, preview", partial(build_hip_workload, client.preview_scan)

    def build_training(scale):
        # Each call gets new bones, which miss the measurement cache. The usual size also has a warm-up call.
        seeds = (1, 2) if scale == 1 else (3,)
        paths = [directory / f"bones-{seed}" for seed in seeds]
        for seed, path in zip(seeds, paths, strict=True):
            write_bones(path, people=10 * scale, seed=seed)

        def upload_and_train():
            client.upload_dataset(name := next(unique_names), paths.pop(), kind="mesh")
            client.wait_for_job(client.submit_training(name, name, learner="linear").id)
            client.delete_alias(name)  # The age routes default to the only mesh model in service.
            client.delete_model(name)

        return Workload(upload_and_train, max_rounds=1)

    yield "upload and train `linear`, 10 generated people", build_training
