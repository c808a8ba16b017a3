"""Report the validated skill of age models on real CT bones (none is expected) and on synthetic ones."""

import tempfile
from pathlib import Path

from app.synthetic.bones import write_bones
from benchmarks.learn_sets import get_reference_directory
from tests.support.calls import run_training, upload_dataset
from tests.support.servers import run_server

TRAININGS = {
    "real, default": ("real", {}),
    "real, `linear`": ("real", {"learner": "linear"}),
    "real, the paper's `d1` with `linear`": ("real", {"learner": "linear", "measuring": {"samples": ["d1"]}}),
    "generated, default": ("generated", {}),
}


def main():
    with (
        tempfile.TemporaryDirectory() as directory,
        run_server(Path(directory) / "store") as server,
        server.client() as client,
    ):
        write_bones(Path(directory) / "bones")
        upload_dataset(client, "generated", "mesh", Path(directory) / "bones")
        upload_dataset(client, "real", "mesh", get_reference_directory() / "pubic-bones")
        print("| bones, model | mean error | baseline | gain (95% interval) | claims skill |")
        print("|---" * 5 + "|")
        for number, (title, (dataset, options)) in enumerate(TRAININGS.items()):
            run_training(client, dataset, f"age-{number}", **options)
            evaluation = client.get(f"/v1/models/age-{number}").json()["card"]["evaluation"]
            skill = evaluation["skill"]
            print(
                f"| {title} | {evaluation['scores']['mae']:.1f} | {evaluation['trivial']['mae']:.1f} "
                f"| {skill['gain']:.1f} ({skill['low']:.1f} to {skill['high']:.1f}) "
                f"| {'yes' if skill['clear'] else 'no'} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
