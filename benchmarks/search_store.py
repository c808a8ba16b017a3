"""Builds the two collections of the search benchmark in a directory, and keeps them between runs."""

import hashlib
from itertools import batched

import sqlalchemy as sa

from app.audit.repository import Caller
from app.search.descriptors import describe_file, describe_thumbnail
from app.search.repository import insert_document
from app.search.schemas import DocumentFile
from app.storage.tables import collections, documents
from benchmarks import search_corpus as corpus
from benchmarks.learn_sets import get_reference_directory
from tools.matcher_training.reference_pairs import read_pairs

# The numbers of text pages and of fillings. Both collections also hold the real scans and their variants.
SIZES = {"large": (18_000, 2000), "small": (1800, 200)}


def list_real_scans():
    return sorted({pair.standard for pair in read_pairs(get_reference_directory() / "scan-pairs/labels.csv")})


def get_file(directory, name):
    """Return the path of the page or photo `name`, after generating it if necessary."""
    if not (path := directory / "files" / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        kind, number = name.split("-")[0], int(name.split("-")[1])
        if kind == "variant":
            for index, content in enumerate(corpus.generate_variants(list_real_scans()[number])):
                path.with_name(f"variant-{number}-{index}").write_bytes(content)
        elif kind == "real":
            path.write_bytes(list_real_scans()[number].read_bytes())
        else:
            path.write_bytes(
                {"form": corpus.generate_form_scan, "photo": corpus.generate_form_photo}[kind](number)
            )
    return path


def _describe_page(directory, name):
    """Return the file and its description. A text page's file is its thumbnail, which saves an encoding."""
    if name.startswith("text-"):
        description = describe_thumbnail(corpus.generate_text_page(int(name.removeprefix("text-"))))
        return description.thumbnail, [description]
    path = get_file(directory, name)
    return path.read_bytes(), describe_file(path)


def list_page_names(text_count, form_count):
    """The variants surround each real scan, so that the order of insertion does not favor it."""
    names = [f"text-{number}" for number in range(text_count)] + [
        f"form-{number}" for number in range(form_count)
    ]
    for number in range(len(list_real_scans())):
        family = [f"variant-{number}-{index}" for index in range(corpus.VARIANT_COUNT)]
        family.insert(number % (len(family) + 1), f"real-{number}")
        names += family
    return names


def add_pages(store, directory, names_by_collection):
    """Insert the missing pages with the product's functions, but in batches and without flushing files."""
    with store.database.begin_snapshot() as connection:
        stored = set(
            map(
                tuple,
                connection.execute(sa.select(collections.c.name, documents.c.public_id).join(documents)),
            )
        )
    targets = {}
    for collection, names in names_by_collection.items():
        for name in names:
            if (collection, name) not in stored:
                targets.setdefault(name, []).append(collection)
    for batch in batched(targets, 200, strict=False):
        pages = {name: _describe_page(directory, name) for name in batch}
        with store.database.begin_serialized_transaction() as connection:
            for name, (content, descriptions) in pages.items():
                file = DocumentFile(id=name, sha256=hashlib.sha256(content).hexdigest(), suffix="")
                blob = directory / "store/files" / file.sha256[:2] / file.sha256
                blob.parent.mkdir(exist_ok=True)
                blob.write_bytes(content)
                for collection in targets[name]:
                    insert_document(connection, Caller(), collection, file, descriptions, replace=False)
