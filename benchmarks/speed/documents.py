"""Workloads of matching, collections and reviews."""

from functools import partial

import numpy as np

from benchmarks.match_speed import decode_files
from benchmarks.speed.inputs import (
    encode_document,
    encode_photo,
    encode_scan,
    generate_photo,
    generate_scan,
    unique_names,
    write_files,
)
from benchmarks.speed.timing import Workload
from tests.support.page_files import VARIANTS, encode_pages


def define_match(server, client, directory):
    def build_match(photos, scan, has_command=False, **options):
        *mobile, standard = paths = write_files(directory, [*photos, scan])
        call = partial(client.match, mobile, standard, **options)
        return Workload(call, partial(decode_files, *paths), ("match", *paths) * has_command)

    def build_photo_match(variant, megapixels, scale, **options):
        return build_match([encode_photo(variant, megapixels * scale)], encode_scan(0), **options)

    def build_document_match(scale):
        return build_match(map(generate_photo, range(2 * scale)), encode_document(2 * scale))

    def build_pdf_match(scale):
        pages = [np.roll(generate_scan(index), (9, 14), axis=(0, 1)) for index in range(2 * scale)]
        return build_match([encode_pages(pages, "PDF", resolution=200)], encode_document(2 * scale))

    def build_batch(scale):
        photos, scans = (
            write_files(directory, [generate(index) for index in range(2 * scale)])
            for generate in (generate_photo, encode_scan)
        )
        pairs = list(zip(photos, scans, strict=True))
        return Workload(partial(client.match_batch, pairs), partial(decode_files, *photos, *scans))

    yield "JPEG of 5 MP", partial(build_photo_match, "jpeg", 5, has_command=True)
    yield "the same, with evidence", partial(build_photo_match, "jpeg", 5, evidence=True)
    yield "PNG of 2 MP", partial(build_photo_match, "colour png", 2)
    yield "HEIC of 2 MP", partial(build_photo_match, "heic", 2)
    yield "2 photos and a 2-page PDF", build_document_match
    yield "two 2-page PDFs", build_pdf_match
    yield "batch of 2 pairs", build_batch


def define_collections(server, client, directory):
    def build_import(scale):
        paths = write_files(directory, [encode_scan(index) for index in range(4 * scale)])

        def import_documents():
            client.wait_for_job(client.import_documents(name := next(unique_names), paths).id)
            client.delete_collection(name)

        # The next rows use the collection that this command creates.
        command = "collections", "add", f"scans-{scale}", paths[0].parent
        return Workload(import_documents, partial(decode_files, *paths), command)

    def build_addition(scale):
        document = encode_document(2 * scale)
        return Workload(lambda: client.add_document(next(unique_names), "document", document))

    def build_search(scale):
        [photo] = write_files(directory, [generate_photo(1)])
        name = f"scans-{scale}"
        return Workload(partial(client.search, name, photo), command=("search", name, photo))

    def build_duplicates(scale):
        return Workload(lambda: client.wait_for_job(client.submit_duplicates(f"scans-{scale}").id))

    def build_review(scale):
        # Blank pages take little matching, so the row shows the cost of storing and reviewing.
        pages = [VARIANTS["jpeg"](np.full((400, 300 + index), 240, np.uint8)) for index in range(4 * scale)]

        def review_pairs():
            match_ids = [client.match(page, pages[0], keep="all").id for page in pages]
            for index in range(len(pages)):
                client.record_verdict(client.claim_match("operator").match.id, same=index % 2 == 0)
            client.create_verdict_dataset(next(unique_names))
            for match_id in match_ids:
                client.delete_match(match_id)

        return Workload(review_pairs)

    yield "import 4 scans and delete them", build_import
    yield "add a 2-page PDF", build_addition
    yield "search among 4 scans", build_search
    yield "duplicates among 4 scans", build_duplicates
    yield "keep, claim, decide, export and delete 4 blank pairs", build_review
