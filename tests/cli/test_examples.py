import pytest

from tests.support.forking import run_command


def run_example(*arguments):
    return run_command("example", *arguments, "--count=2")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_example_rejects_directory_with_user_data(tmp_path):
    (tmp_path / "labels.csv").write_text("mine")
    assert run_example("bones", tmp_path, "--overwrite").returncode == 1
    assert read_files(tmp_path) == {"labels.csv": b"mine"}


@pytest.mark.parametrize("kind", ["bones", "pairs"])
def test_example_replaces_edited_labels_only_with_overwrite(tmp_path, kind):
    assert run_example(kind, tmp_path).returncode == 0
    generated = read_files(tmp_path)
    assert run_example(kind, tmp_path).returncode == 0
    (tmp_path / "labels.csv").write_text("edited")
    process = run_example(kind, tmp_path)
    assert (process.returncode, read_files(tmp_path)) == (1, generated | {"labels.csv": b"edited"})
    assert "labels.csv" in process.stderr
    assert run_example(kind, tmp_path, "--overwrite").returncode == 0
    assert read_files(tmp_path) == generated
