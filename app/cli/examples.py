"""`samplewise example`."""

import filecmp
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from app.cli.options import Overwrite
from app.cli.output import print_stderr
from app.core.errors import Conflict

commands = typer.Typer(help="Generate a synthetic dataset.", no_args_is_help=True)

Directory = Annotated[Path, typer.Argument(file_okay=False, help="A new or empty directory.")]
Seed = Annotated[int, typer.Option(min=0)]


@commands.command("pairs")
def generate_pairs(
    directory: Directory,
    count: Annotated[int, typer.Option(min=2, max=100_000, help="Number of pairs.")] = 60,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Generate photos and scans of filled-in forms."""
    from app.synthetic.pages.pairs import write_pairs

    with stage_files(_check_example_directory(directory), overwrite) as staging_directory:
        write_pairs(staging_directory, pairs=count, seed=seed)
    print_stderr(f"Wrote {count} generated pairs and their labels.csv to {directory}.")


@commands.command("bones")
def generate_bones(
    directory: Directory,
    count: Annotated[int, typer.Option(min=2, max=100_000, help="Number of people.")] = 60,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Generate scans of pubic symphyses with known ages. They are not for casework."""
    from app.synthetic.bones import write_bones

    with stage_files(_check_example_directory(directory), overwrite) as staging_directory:
        write_bones(staging_directory, people=count, seed=seed)
    print_stderr(f"Wrote the generated bones of {count} people and their labels.csv to {directory}.")


def _check_example_directory(directory: Path) -> Path:
    """Reject a directory of real data, which GENERATED.txt would mark as synthetic."""
    if any(directory.glob("[!.]*")) and not (directory / "GENERATED.txt").exists():
        raise Conflict(f"{directory} contains other files. Specify a new or empty directory.")
    return directory


@contextmanager
def stage_files(directory: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary directory, then move its files to `directory`. A conflict moves none of them."""
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory, prefix=".staging-") as staging_directory:
        yield Path(staging_directory)
        moves = {path: directory / path.name for path in sorted(Path(staging_directory).iterdir())}
        for source, target in moves.items():
            if not overwrite and target.exists() and not filecmp.cmp(source, target, shallow=False):
                raise Conflict(f"{target} has other content. Specify a new directory, or pass --overwrite.")
        for source, target in moves.items():
            source.replace(target)
