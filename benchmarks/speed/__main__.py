"""Time every feature at a usual size and at ten times that, and print Markdown tables. Linux only."""

import argparse
import tempfile
from pathlib import Path

from app.core.thread_limits import limit_native_threads

limit_native_threads()

from benchmarks.learn_sets import print_table  # noqa: E402
from benchmarks.speed import bones, documents, learning, pages, service, timing  # noqa: E402
from samplewise import Client  # noqa: E402
from tests.support.servers import run_server  # noqa: E402

# Each part takes the server, an SDK client and a directory. It yields `(title, build_workload)` per row.
PARTS = {
    "match": documents.define_match,
    "collections": documents.define_collections,
    "d1": bones.define_d1,
    "age": bones.define_age,
    "training": learning.define_training,
    "prediction": learning.define_prediction,
    "forecast": learning.define_forecast,
    "pages": pages.define_pages,
    # It comes last, because it fills the store.
    "listings": service.define_listings,
}


def main():
    names = [*PARTS, "start-up"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=names, help="all of them by default")
    parser.add_argument("--cpu", action="store_true", help="measure the CPU time of all processes")
    selected_names = parser.parse_args().parts or names
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        with run_server(directory / "store") as server, Client(server.url) as client:
            for name in filter(selected_names.__contains__, PARTS):
                print(f"{name}\n")
                rows = PARTS[name](server, client, directory)
                print_table(timing.HEADER, (timing.measure_row(server, *row) for row in rows))
        if "start-up" in selected_names:
            print("start-up\n")
            service.print_start_up(directory)


if __name__ == "__main__":
    main()
