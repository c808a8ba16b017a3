"""Mutations of valid requests to a server on the stored release, with files in every supported format."""

import gzip
import io
import json
import random
from itertools import cycle, islice

import numpy as np
import openpyxl
from PIL import Image

from app.forecast.classify import ClassifyRequest
from app.forecast.forecast_schemas import ForecastBatchRequest, ForecastRequest
from app.forecast.regress import RegressRequest
from tests.support.calls import build_sample_files, build_vector_files, build_zip
from tests.support.meshes import FORMATS, SCENE_FORMATS, export_mesh, generate_bone_mesh
from tests.support.mutation import mutate_bytes, mutate_file, mutate_json, mutate_query
from tests.support.ods import build_ods, build_row
from tests.support.page_files import READER_VARIANTS, encode_pages

_JSON_HEADERS = {"Content-Type": "application/json"}
_MATCH_QUERY = {"allow": ["stamps"], "ignore": ["1,0.6,0,1,0.15", "1,0,0.5,0.5,0.6"], "keep": "all"}


def _build_workbook(text):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for line in text.splitlines():
        book.active.append(line.split(","))
    book.save(file)
    return file.getvalue()


def _build_dataset_request(kind, content):
    return {"url": "/v1/datasets", "data": {"name": kind, "kind": kind}, "files": {"file": content}}


def _generate_partner_images(page, rng):
    """Yield `page` or, far more often, a blank page, which ends a match after the decoding."""
    images = [READER_VARIANTS["jpeg"](pixels) for pixels in (page, np.full_like(page, 255))]
    while True:
        yield rng.choices(images, (1, 19))[0]


def _generate_image_requests(page, rng):
    images = [encode(page) for name, encode in READER_VARIANTS.items() if "large" not in name]
    images += [encode_pages([page] * 2, file_format) for file_format in ("TIFF", "PDF")]
    partners = _generate_partner_images(page, rng)
    while True:
        damaged = mutate_bytes(rng.choice(images), rng)
        pair = [*zip(("mobile", "standard"), rng.sample([damaged, next(partners)], 2), strict=True)]
        document = {"data": {"id": "a"}, "files": {"file": damaged}}
        requests = (
            {"url": "/v1/match", "files": pair},
            {"url": "/v1/match", "params": _MATCH_QUERY, "files": [*pair, ("mobile", damaged)]},
            {"url": rng.choice(("/v1/match/batch", "/v1/features/scan-pair")), "files": pair},
            {"url": "/v1/collections/damaged/documents?replace=true", **document},
            {"url": "/v1/collections/mail/search?limit=1", "files": {"file": damaged}},
        )
        yield rng.choices(requests, (15, 10, 5, 15, 1))[0]


def _generate_mesh_requests(meshes, rng):
    while True:
        damaged = mutate_file(rng.choice(meshes), rng)
        yield rng.choice(
            (
                {"url": "/v1/age?model=bones-linear", "files": {"mesh": damaged}},
                {"url": "/v1/age?model=bones-scan", "files": {"left": damaged, "right": damaged}},
                {"url": "/v1/age/preview", "files": {"mesh": damaged}},
                {"url": "/v1/features/mesh?align=none", "files": {"mesh": damaged}},
            )
        )


def _generate_archive_requests(page, samples, rng):
    images = {name: READER_VARIANTS[name](page) for name in ("jpeg", "gif")}
    pairs = build_zip({"labels.csv": "mobile,standard,target\njpeg,gif,1\ngif,jpeg,0\n", **images})
    while True:
        kind, content = rng.choice((("sample", build_zip(samples)), ("scan_pair", pairs)))
        yield _build_dataset_request(kind, mutate_file(content, rng))


def _generate_table_requests(table, samples, rng):
    tables = [table.encode(), table.replace(",", ";").replace(".", ",").encode(), _build_workbook(table)]
    ods = build_ods(*(build_row(*line.split(",")) for line in table.splitlines()))
    tables += [gzip.compress(tables[0], mtime=0), ods]
    while True:
        damaged, name = mutate_file(rng.choice(tables), rng), rng.choice([*samples])
        damaged_samples = build_zip(samples | {name: mutate_bytes(samples[name].encode(), rng)})
        yield rng.choice(
            (
                _build_dataset_request("vector", damaged),
                _build_dataset_request("sample", damaged_samples),
                {"url": "/v1/models/vector-two-trees/predict", "files": {"file": damaged}},
                {"url": "/v1/models/sample-number-linear/predict", "files": {"file": damaged_samples}},
            )
        )


def _generate_model_requests(directory, rng):
    exports = sorted((directory / "exports").iterdir())
    while True:
        path = rng.choice(exports)
        yield {
            "url": f"/v1/models/{path.name}/import",
            "files": {"file": mutate_file(path.read_bytes(), rng)},
        }


def _generate_json_requests(expected, rng):
    bodies = [
        (
            f"/v1/matches/{expected['listings']['/v1/matches'][0]['id']}/verdict",
            {"same": True, "note": "a", "replace": True},
        ),
        ("/v1/reviews/claim", {"operator": "a", "skip": ["0" * 32]}),
        ("/v1/reviews/dataset", {"name": "verdicts"}),
        ("/v1/jobs", {"type": "train", "dataset": "traits", "model": "a", "covariates": ["sex"], "seed": 1}),
        ("/v1/jobs", {"type": "compare", "dataset": "bones", "measuring": {"samples": ["d1"]}}),
        ("/v1/jobs", {"type": "duplicates", "collection": "mail", "allow": ["stamps"]}),
        ("/v1/features/sample", {"values": [1, 2.5, 4], "weights": [1, 2, 1]}),
    ]
    schemas = {"classify": ClassifyRequest, "regress": RegressRequest, "forecast": ForecastRequest}
    for name, schema in (schemas | {"forecast/batch": ForecastBatchRequest}).items():
        bodies += [
            (f"/v1/erml/{name}", body) for body in schema.model_config["json_schema_extra"]["examples"]
        ]
    predictions = [
        (request["url"], request["json"]) for request in expected["predictions"] if "json" in request
    ]
    while True:
        url, body = rng.choice([*bodies, *rng.sample(predictions, 6)])
        yield {"url": url, "content": json.dumps(mutate_json(body, rng)), "headers": _JSON_HEADERS}


def _generate_webhook_requests(receiver_url, rng):
    """Only the end of the URL is mutated, so that its host stays that of `receiver_url`."""
    while True:
        body = mutate_json({"url": "a?b=1#c", "events": ["job.finished", "match.decided"]}, rng)
        if isinstance(body.get("url"), str):
            body["url"] = f"{receiver_url}/{body['url']}"
        yield {"url": "/v1/webhooks", "content": json.dumps(body), "headers": _JSON_HEADERS}


def _generate_option_requests(page, mesh, rng):
    center, scan = ",".join(f"{value:.1f}" for value in mesh.centroid), {"mesh": export_mesh(mesh)}
    regions = {"crop": f"{center},30", "face": center, "exclude": [f"{center},3"], "units": "mm"}
    case = {"level": 0.9, "prior": "gompertz", "over": [21, 60], "sex": "male", "phase": "IV", "case": "a"}
    for image in _generate_partner_images(page, rng):
        pair = {"mobile": image, "standard": image}
        requests = (
            ("/v1/match", _MATCH_QUERY | {"reference": "a", "false_match_rate": 0.01}, pair),
            (
                "/v1/collections/mail/search",
                _MATCH_QUERY | {"limit": 1, "match_threshold": 0.9},
                {"file": image},
            ),
            ("/v1/age", {"model": "bones-linear", "side": "right", **regions}, scan),
            ("/v1/age/report", {"model": "traits-linear", **case}, {"features": (None, '{"score": 2}')}),
            ("/v1/age/preview", regions, scan),
        )
        url, query, files = rng.choice(requests)
        headers = {"Accept": "application/json"}
        yield {"url": url, "params": mutate_query(query, rng), "files": files, "headers": headers}


def generate_mutated_requests(server, count, seed=0, hips=()):
    """Yield (family, keyword arguments for `client.post`). `hips` has the contents of further mesh files."""
    directory, rng, numbers = server.store.parent, random.Random(seed), np.random.default_rng(seed)
    page = np.asarray(Image.open(directory / "standard").convert("L").resize((150, 210)))
    mesh, targets = generate_bone_mesh(edge_mm=1.5), ["yes", "no"] * 5
    samples = build_sample_files(numbers.random((10, 5)), targets)
    table = build_vector_files(numbers.random((10, 3)), targets)["labels.csv"]
    # Each family has a weight: its number of requests per cycle.
    families = {
        "image": (8, _generate_image_requests(page, rng)),
        "mesh": (
            8,
            _generate_mesh_requests([export_mesh(mesh, name) for name in FORMATS | SCENE_FORMATS], rng),
        ),
        "archive": (5, _generate_archive_requests(page, samples, rng)),
        "table": (10, _generate_table_requests(table, samples, rng)),
        "model file": (4, _generate_model_requests(directory, rng)),
        "JSON body": (9, _generate_json_requests(json.loads((directory / "expected.json").read_text()), rng)),
        "webhook": (1, _generate_webhook_requests(server.url, rng)),
        "query": (4, _generate_option_requests(page, mesh, rng)),
        "whole hip": (1 if hips else 0, _generate_mesh_requests(hips, rng)),
    }
    schedule = [family for family, (weight, _) in families.items() for _ in range(weight)]
    for family in islice(cycle(schedule), count):
        yield family, next(families[family][1])
