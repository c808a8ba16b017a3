"""Measure the time and memory of a large scan through HTTP on one core, beside trimesh. Linux only.

The files are a generated pubic fragment and a real whole hip bone, subdivided. `--hip` skips the former.
`--large` adds a binary STL ten times the size. `--cpu` measures the CPU time of the client and the server
instead of wall-clock time, for use on a loaded machine.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import trimesh

from app.synthetic.bones import write_bones
from benchmarks.learn_sets import get_reference_directory
from benchmarks.memory import track_peak_memory
from benchmarks.speed.bones import run_trimesh_script
from benchmarks.speed.timing import measure_median_seconds
from tests.support.calls import run_training, upload_dataset
from tests.support.hips import load_hips
from tests.support.meshes import (
    FORMATS,
    add_noise,
    build_mesh,
    export_mesh,
    generate_bone_mesh,
    subdivide_half,
)
from tests.support.servers import run_server

CALLS = {
    "d1": ("/v1/features/mesh", {"samples": "d1", "align": "none"}),
    "aligned d1": ("/v1/features/mesh", {"samples": "d1"}),
    "age": ("/v1/age", {"side": "right"}),
    "report": ("/v1/age/report", {"side": "right"}),
}


def print_row(title, mesh, file_format, directory, is_hip=False):
    path = directory / f"scan.{file_format.split()[-1].lower()}"
    path.write_bytes(export_mesh(mesh, file_format))
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    # Each file gets a new server, so that memory retained from the previous file cannot hide growth.
    with (
        run_server(directory / "store", "--no-worker", prefix=one_core) as server,
        server.client() as client,
    ):

        def post_scan(name, scan):
            route, query = CALLS[name]
            with scan.open("rb") as file:
                client.post(route, params=query, files={"mesh": file}).raise_for_status()

        (directory / "small").write_bytes(export_mesh(generate_bone_mesh(), file_format))
        post_scan("age", directory / "small")
        with track_peak_memory(server.process.pid) as peak:
            post_scan("age", path)
        # Signed D1 describes a trimmed scan.
        names = [name for name in CALLS if not (is_hip and "d1" in name)]
        timings = measure_median_seconds(
            *(partial(post_scan, name, path) for name in names),
            partial(trimesh.load_mesh if is_hip else run_trimesh_script, path),
            min_rounds=3,
            max_rounds=3,
        )
    *service_seconds, peer_seconds = (seconds for seconds, _ in timings)
    cells = [""] * (len(CALLS) - len(names)) + [
        f"{seconds:.2f} s, {peer_seconds / seconds:.1f}x" for seconds in service_seconds
    ]
    megabytes = path.stat().st_size / 1e6
    growth = peak.growth_mb / megabytes
    size = f"{len(mesh.faces) / 1e6:.2f} M, {megabytes:.0f} MB"
    print(
        f"| {title} | {size} | {peer_seconds:.2f} s | {' | '.join(cells)} | {growth:.1f} |",
        flush=True,
    )


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        write_bones(directory / "bones", people=30)
        with run_server(directory / "store") as server, server.client() as client:
            upload_dataset(client, "bones", "mesh", directory / "bones")
            run_training(client, "bones", "age", learner="trees")

        print(f"| file | triangles, size | trimesh | {' | '.join(CALLS)} | memory growth / size |")
        print("|---" * 8 + "|")
        hip = subdivide_half(load_hips(get_reference_directory())[2].mesh.subdivide().subdivide(), rng)
        for file_format in FORMATS:
            print_row(f"whole hip, {file_format}", hip, file_format, directory, is_hip=True)
        if "--hip" in sys.argv:
            return
        mesh = add_noise(generate_bone_mesh(edge_mm=0.0515), rng, 0.005)
        for file_format in FORMATS:
            print_row(file_format, mesh, file_format, directory)
        print_row(
            "binary STL, random order",
            build_mesh(mesh.vertices, rng.permutation(mesh.faces)),
            "binary STL",
            directory,
        )
        if "--large" in sys.argv:
            print_row(
                "binary STL",
                add_noise(generate_bone_mesh(edge_mm=0.0162), rng, 0.002),
                "binary STL",
                directory,
            )


if __name__ == "__main__":
    main()
