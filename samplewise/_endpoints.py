"""One method per route, shared by `Client` and `AsyncClient`.

A model reference is `name`, `name@3` or `name@alias`. A dataset reference is `name` or `name@3`.
"""

import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Unpack

from samplewise import options as opts
from samplewise import responses
from samplewise._binding import operation, paginated
from samplewise._session import Pages, Session, Steps, build_path
from samplewise.errors import JobFailedError, JobTimeoutError
from samplewise.files import File, ProgressCallback, label_files, list_dataset_files, list_given_files

type Rows = Sequence[Sequence[float] | float]


def _encode_series_request(file: File | None, options: Mapping[str, object]) -> dict[str, Any]:
    """Return the arguments that send `options` as JSON, or as form fields beside `file`."""
    if file is None:
        return {"body": options}
    form = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in options.items()
        if value is not None
    }
    return {"files": [("file", file)], "form": form}


def _build_document_path(collection: str, resource: str, document_id: str) -> str:
    return build_path("collections", collection, resource, *document_id.split("/"))


class Endpoints(Session):
    # Matching

    @operation
    def match(
        self,
        mobile: File | Sequence[File],
        standard: File | Sequence[File],
        **options: Unpack[opts.PostMatch],
    ) -> Steps[responses.MatchResponse]:
        """Decide whether the photo `mobile` and the scan `standard` show the same document.

        Either may be a list of files, such as one photo per page.
        """
        files = [*label_files("mobile", mobile), *label_files("standard", standard)]
        return self._call("POST", "/v1/match", responses.MatchResponse, files=files, query=options)

    @operation
    def submit_match(
        self,
        mobile: File | Sequence[File],
        standard: File | Sequence[File],
        **options: Unpack[opts.PostMatch],
    ) -> Steps[responses.Job]:
        """Queue a job whose result is that of `match`."""
        files = [*label_files("mobile", mobile), *label_files("standard", standard)]
        headers = {"Prefer": "respond-async"}
        return self._call("POST", "/v1/match", responses.Job, files=files, query=options, headers=headers)

    @operation
    def match_batch(
        self, pairs: Iterable[tuple[File, File]], **options: Unpack[opts.PostMatchBatch]
    ) -> Steps[responses.BatchResponse]:
        """Match up to 500 `(mobile, standard)` pairs. Each item has either a `result` or an `error`."""
        files = chain.from_iterable(zip(("mobile", "standard"), pair, strict=True) for pair in pairs)
        return self._call("POST", "/v1/match/batch", responses.BatchResponse, files=files, query=options)

    # Collections and search

    @operation
    def search(
        self, collection: str, file: File, **options: Unpack[opts.PostCollectionsSearch]
    ) -> Steps[responses.SearchResponse]:
        """Find the scan of the photo `file`. If `decision` is `match`, it is the first of `results`."""
        path = build_path("collections", collection, "search")
        return self._call("POST", path, responses.SearchResponse, files=[("file", file)], query=options)

    @operation
    def add_document(
        self, collection: str, document_id: str, file: File, **options: Unpack[opts.PostCollectionsDocuments]
    ) -> Steps[responses.Document]:
        """Add a scan of one page or several. The first document creates the collection."""
        path, files = build_path("collections", collection, "documents"), [("file", file)]
        return self._call(
            "POST", path, responses.Document, form={"id": document_id}, files=files, query=options
        )

    @operation
    def import_documents(
        self,
        collection: str,
        source: File | list[File],
        *,
        on_progress: ProgressCallback | None = None,
        **options: Unpack[opts.PostCollectionsImports],
    ) -> Steps[responses.Job]:
        """Queue a job that adds a directory or a list of files. Their relative paths or names are the ids."""
        path = build_path("collections", collection, "imports")
        files = label_files("file", source) if isinstance(source, list) else list_dataset_files(source)
        return self._call("POST", path, responses.Job, files=files, query=options, on_progress=on_progress)

    @operation
    def submit_duplicates(
        self, collection: str, **options: Unpack[opts.PostJobsDuplicates]
    ) -> Steps[responses.Job]:
        """Queue a job that lists the pairs of documents that show the same sheets."""
        return self._submit_job({"type": "duplicates", "collection": collection, **options})

    @paginated
    def list_collections(self, **options: Unpack[opts.GetCollections]) -> Pages[responses.Collection]:
        return self._paginate("/v1/collections", responses.Collection, options)

    @operation
    def get_collection(self, collection: str) -> Steps[responses.Collection]:
        return self._call("GET", build_path("collections", collection), responses.Collection)

    @operation
    def delete_collection(self, collection: str) -> Steps[None]:
        yield from self._send("DELETE", build_path("collections", collection))

    @paginated
    def list_documents(
        self, collection: str, **options: Unpack[opts.GetCollectionsDocuments]
    ) -> Pages[responses.Document]:
        return self._paginate(build_path("collections", collection, "documents"), responses.Document, options)

    @operation
    def get_document(self, collection: str, document_id: str) -> Steps[responses.Document]:
        return self._call(
            "GET", _build_document_path(collection, "documents", document_id), responses.Document
        )

    @operation
    def get_document_file(self, collection: str, document_id: str) -> Steps[bytes]:
        return (yield from self._send("GET", _build_document_path(collection, "files", document_id))).content

    @operation
    def get_document_thumbnail(self, collection: str, document_id: str, page: int = 1) -> Steps[bytes]:
        """Return a grayscale JPEG of `page`, which counts from 1."""
        path = _build_document_path(collection, "thumbnails", document_id)
        return (yield from self._send("GET", path, query={"page": page})).content

    @operation
    def delete_document(self, collection: str, document_id: str) -> Steps[None]:
        yield from self._send("DELETE", _build_document_path(collection, "documents", document_id))

    # Age estimation

    @operation
    def estimate_age(
        self,
        mesh: File | None = None,
        *,
        left: File | None = None,
        right: File | None = None,
        features: Mapping[str, object] | None = None,
        **options: Unpack[opts.PostAge],
    ) -> Steps[responses.AgeResponse]:
        """Estimate the age at death from `mesh` or `left` and `right`, traits in `features`, or a `phase`."""
        files = list_given_files(mesh=mesh, left=left, right=right)
        form = {"features": json.dumps(features or {}, default=float)}
        return self._call("POST", "/v1/age", responses.AgeResponse, form=form, files=files, query=options)

    @operation
    def create_age_report(
        self,
        mesh: File | None = None,
        *,
        left: File | None = None,
        right: File | None = None,
        features: Mapping[str, object] | None = None,
        condition: str = "",
        notes: str = "",
        **options: Unpack[opts.PostAgeReport],
    ) -> Steps[responses.ReportedAge]:
        """Estimate the age at death as `estimate_age` does, with the case report in `report_html`."""
        files = list_given_files(mesh=mesh, left=left, right=right)
        form = {"features": json.dumps(features or {}, default=float), "condition": condition, "notes": notes}
        return self._call(
            "POST", "/v1/age/report", responses.ReportedAge, form=form, files=files, query=options
        )

    @operation
    def preview_scan(
        self, mesh: File, **options: Unpack[opts.PostAgePreview]
    ) -> Steps[responses.ScanPreview]:
        """Locate the symphyseal face without a model, and return the scan reduced for display."""
        return self._call(
            "POST", "/v1/age/preview", responses.ScanPreview, files=[("mesh", mesh)], query=options
        )

    # Predictions and forecasts

    @operation
    def predict(
        self, model: str, records: Iterable[Mapping[str, Any]], **options: Unpack[opts.PostModelsPredict]
    ) -> Steps[responses.PredictResponse]:
        """Predict for each record, such as `{"values": [...]}` or `{"id": 1, "features": {"age": 40}}`."""
        path, body = build_path("models", model, "predict"), {"records": list(records), **options}
        return self._call("POST", path, responses.PredictResponse, body=body)

    @operation
    def predict_file(
        self, model: str, source: File, *, level: float | None = None
    ) -> Steps[responses.PredictResponse]:
        """Predict for a table, ZIP or directory of up to 100,000 records in the model's dataset format."""
        path, files = build_path("models", model, "predict"), list_dataset_files(source)
        return self._call("POST", path, responses.PredictResponse, files=files, query={"level": level})

    @operation
    def predict_csv(self, model: str, source: File, *, level: float | None = None) -> Steps[bytes]:
        """Like `predict_file`, but return a UTF-8 CSV with one row per record."""
        path, files = build_path("models", model, "predict"), list_dataset_files(source)
        response = yield from self._send(
            "POST", path, files=files, query={"level": level}, headers={"Accept": "text/csv"}
        )
        return response.content

    @operation
    def submit_predictions(
        self, model: str, source: File, *, level: float | None = None
    ) -> Steps[responses.PredictionJob]:
        """Queue `predict_csv` for a large file as a job."""
        path, files = build_path("models", model, "predict"), list_dataset_files(source)
        return self._call(
            "POST",
            path,
            responses.PredictionJob,
            files=files,
            query={"level": level},
            headers={"Prefer": "respond-async"},
        )

    @operation
    def get_prediction_job(self, job_id: str) -> Steps[responses.PredictionJob]:
        return self._call("GET", build_path("predictions", job_id), responses.PredictionJob)

    @operation
    def wait_for_predictions(
        self,
        job_id: str,
        *,
        timeout: float | None = None,
        on_progress: Callable[[responses.Job], object] | None = None,
    ) -> Steps[responses.Job]:
        """Like `wait_for_job`, for a job of `submit_predictions`. It needs only the scope `predict`."""
        return self._poll_job(build_path("predictions", job_id), timeout, on_progress)

    @operation
    def download_predictions(self, job_id: str) -> Steps[bytes]:
        """Return the CSV of a succeeded prediction job."""
        return (yield from self._send("GET", build_path("predictions", job_id, "csv"))).content

    @operation
    def delete_predictions(self, job_id: str) -> Steps[None]:
        """Cancel the job if it is unfinished, and delete its uploaded files and its CSV."""
        yield from self._send("DELETE", build_path("predictions", job_id))

    @operation
    def forecast(
        self, file: File | None = None, *, horizon: int, **options: Unpack[opts.PostErmlForecast]
    ) -> Steps[responses.ForecastResponse]:
        """Forecast `horizon` steps from the numbers in `values`, the text in `series`, or `file`."""
        arguments = _encode_series_request(file, {"horizon": horizon, **options})
        return self._call("POST", "/v1/erml/forecast", responses.ForecastResponse, **arguments)

    @operation
    def forecast_batch(
        self, file: File | None = None, *, horizon: int, **options: Unpack[opts.PostErmlForecastBatch]
    ) -> Steps[responses.ForecastBatchResponse]:
        """Forecast each series in `values`, `series` or `file`. Each item has a `result` or an `error`."""
        arguments = _encode_series_request(file, {"horizon": horizon, **options})
        return self._call("POST", "/v1/erml/forecast/batch", responses.ForecastBatchResponse, **arguments)

    @operation
    def regress(
        self, inputs: Rows, outputs: Rows, future_inputs: Rows, **options: Unpack[opts.PostErmlRegress]
    ) -> Steps[responses.RegressResponse]:
        """Fit ERML ensembles from lagged `inputs` to `outputs`, and forecast from `future_inputs`."""
        body = {"inputs": inputs, "outputs": outputs, "future_inputs": future_inputs, **options}
        return self._call("POST", "/v1/erml/regress", responses.RegressResponse, body=body)

    @operation
    def classify(
        self,
        features: Sequence[Sequence[float]],
        targets: Sequence[float],
        **options: Unpack[opts.PostErmlClassify],
    ) -> Steps[responses.ClassifyResponse]:
        """Fit an ERML ensemble to `features` and `targets`, and classify the rows of `documents`."""
        body = {"features": features, "targets": targets, **options}
        return self._call("POST", "/v1/erml/classify", responses.ClassifyResponse, body=body)

    # Feature extraction

    @operation
    def extract_pair_features(
        self, mobile: File, standard: File, **options: Unpack[opts.PostFeaturesScanPair]
    ) -> Steps[responses.FeaturesResponse]:
        files = [("mobile", mobile), ("standard", standard)]
        return self._call(
            "POST", "/v1/features/scan-pair", responses.FeaturesResponse, files=files, query=options
        )

    @operation
    def extract_mesh_features(
        self, mesh: File, **options: Unpack[opts.PostFeaturesMesh]
    ) -> Steps[responses.MeshFeatures]:
        files = [("mesh", mesh)]
        return self._call("POST", "/v1/features/mesh", responses.MeshFeatures, files=files, query=options)

    @operation
    def extract_sample_features(
        self, values: Sequence[float], **options: Unpack[opts.PostFeaturesSample]
    ) -> Steps[responses.FeaturesResponse]:
        query = {"model": options.pop("model", None)}
        body = {"values": values, **options}
        return self._call("POST", "/v1/features/sample", responses.FeaturesResponse, body=body, query=query)

    # Datasets

    @operation
    def upload_dataset(
        self, name: str, source: File, *, kind: str, on_progress: ProgressCallback | None = None
    ) -> Steps[responses.DatasetDetail]:
        """Validate and store a directory, a ZIP or, for the kind `vector`, a table as a version of `name`."""
        form, files = {"name": name, "kind": kind}, list_dataset_files(source)
        return self._call(
            "POST", "/v1/datasets", responses.DatasetDetail, form=form, files=files, on_progress=on_progress
        )

    @paginated
    def list_datasets(self, **options: Unpack[opts.GetDatasets]) -> Pages[responses.DatasetEntry]:
        return self._paginate("/v1/datasets", responses.DatasetEntry, options)

    @operation
    def get_dataset(self, dataset: str) -> Steps[responses.DatasetDetail]:
        return self._call("GET", build_path("datasets", dataset), responses.DatasetDetail)

    @operation
    def delete_dataset(self, dataset: str) -> Steps[None]:
        """Delete the version `name@3`, or every version of `name`."""
        yield from self._send("DELETE", build_path("datasets", dataset))

    # Jobs

    @operation
    def submit_job(
        self, request: Mapping[str, Any], *, idempotency_key: str | None = None
    ) -> Steps[responses.Job]:
        """Queue a job. The same `request` with the same `idempotency_key` returns the same job."""
        return self._submit_job(request, idempotency_key)

    @operation
    def submit_training(
        self, dataset: str, model: str, **options: Unpack[opts.PostJobsTrain]
    ) -> Steps[responses.Job]:
        """Queue a job that trains the next version of `model`."""
        return self._submit_job({"type": "train", "dataset": dataset, "model": model, **options})

    @operation
    def submit_comparison(
        self, dataset: str, **options: Unpack[opts.PostJobsCompare]
    ) -> Steps[responses.Job]:
        """Queue a job that compares learners and vectorizers by cross-validation."""
        return self._submit_job({"type": "compare", "dataset": dataset, **options})

    @operation
    def submit_evaluation(self, model: str, dataset: str) -> Steps[responses.Job]:
        """Queue a job that scores `model` on `dataset`."""
        return self._submit_job({"type": "evaluate", "model": model, "dataset": dataset})

    def _submit_job(
        self, body: Mapping[str, Any], idempotency_key: str | None = None
    ) -> Steps[responses.Job]:
        return self._call("POST", "/v1/jobs", responses.Job, body=body, idempotency_key=idempotency_key)

    @paginated
    def list_jobs(self, **options: Unpack[opts.GetJobs]) -> Pages[responses.JobEntry]:
        return self._paginate("/v1/jobs", responses.JobEntry, options)

    @operation
    def get_job(self, job_id: str, **options: Unpack[opts.GetJobsById]) -> Steps[responses.Job]:
        return self._call("GET", build_path("jobs", job_id), responses.Job, query=options)

    @operation
    def cancel_job(self, job_id: str) -> Steps[responses.Job]:
        return self._call("POST", build_path("jobs", job_id, "cancel"), responses.Job)

    @operation
    def wait_for_job(
        self,
        job_id: str,
        *,
        timeout: float | None = None,
        on_progress: Callable[[responses.Job], object] | None = None,
    ) -> Steps[responses.Job]:
        """Poll until the job succeeds, passing each unfinished state to `on_progress`.

        Raises JobFailedError if it fails or is cancelled, and JobTimeoutError after `timeout` seconds.
        """
        return self._poll_job(build_path("jobs", job_id), timeout, on_progress)

    def _poll_job(
        self, path: str, timeout: float | None, on_progress: Callable[[responses.Job], object] | None
    ) -> Steps[responses.Job]:
        start_time = time.monotonic()
        while (job := (yield from self._call("GET", path, responses.Job))).state in ("queued", "running"):
            if on_progress:
                on_progress(job)
            elapsed = time.monotonic() - start_time
            if timeout is not None and elapsed >= timeout:
                raise JobTimeoutError(f"Job {job.id} is {job.state} after {timeout} s.", code="job_timeout")
            # A short job returns promptly, and a long one costs one request per second.
            yield min(1.0, 0.05 + elapsed / 30)
        if job.state == "succeeded":
            return job
        if job.error:
            error = JobFailedError(job.error.detail, code=job.error.code, problems=job.error.problems)
        else:
            error = JobFailedError("The job was cancelled.", code="cancelled")
        error.job = job
        raise error

    # Reviews

    @paginated
    def list_matches(self, **options: Unpack[opts.GetMatches]) -> Pages[responses.MatchEntry]:
        """List the matches that were stored with `keep`."""
        return self._paginate("/v1/matches", responses.MatchEntry, options)

    @operation
    def get_match(self, match_id: str) -> Steps[responses.StoredMatch]:
        return self._call("GET", build_path("matches", match_id), responses.StoredMatch)

    @operation
    def get_match_evidence(
        self, match_id: str, **options: Unpack[opts.GetMatchesEvidence]
    ) -> Steps[responses.MatchResponse]:
        """Match the stored files again, with evidence images."""
        return self._call(
            "GET", build_path("matches", match_id, "evidence"), responses.MatchResponse, query=options
        )

    @operation
    def get_match_file(self, match_id: str, field: str, number: int = 1) -> Steps[bytes]:
        """Return a stored file. `field` is `mobile` or `standard`, and `number` counts its files from 1."""
        return (
            yield from self._send("GET", build_path("matches", match_id, "files", field, str(number)))
        ).content

    @operation
    def claim_match(self, operator: str, **options: Unpack[opts.PostReviewsClaim]) -> Steps[responses.Claim]:
        """Reserve the next open match for `operator` for five minutes, or renew the current claim."""
        return self._call(
            "POST", "/v1/reviews/claim", responses.Claim, body={"operator": operator, **options}
        )

    @operation
    def record_verdict(
        self, match_id: str, *, same: bool, **options: Unpack[opts.PostMatchesVerdict]
    ) -> Steps[responses.StoredMatch]:
        path = build_path("matches", match_id, "verdict")
        return self._call("POST", path, responses.StoredMatch, body={"same": same, **options})

    @operation
    def create_verdict_dataset(self, name: str) -> Steps[responses.VerdictDataset]:
        """Store all decided matches as the next version of the dataset `name`."""
        return self._call("POST", "/v1/reviews/dataset", responses.VerdictDataset, body={"name": name})

    @operation
    def delete_match(self, match_id: str) -> Steps[None]:
        yield from self._send("DELETE", build_path("matches", match_id))

    # Webhooks

    @operation
    def create_webhook(self, url: str, events: Sequence[str]) -> Steps[responses.CreatedWebhook]:
        """Register `url` for `events`. Only this response includes the signing secret."""
        return self._call(
            "POST", "/v1/webhooks", responses.CreatedWebhook, body={"url": url, "events": events}
        )

    @paginated
    def list_webhooks(self, **options: Unpack[opts.GetWebhooks]) -> Pages[responses.Webhook]:
        return self._paginate("/v1/webhooks", responses.Webhook, options)

    @paginated
    def list_deliveries(
        self, webhook_id: str, **options: Unpack[opts.GetWebhooksDeliveries]
    ) -> Pages[responses.WebhookDelivery]:
        return self._paginate(
            build_path("webhooks", webhook_id, "deliveries"), responses.WebhookDelivery, options
        )

    @operation
    def delete_webhook(self, webhook_id: str) -> Steps[None]:
        yield from self._send("DELETE", build_path("webhooks", webhook_id))

    # Model registry

    @paginated
    def list_models(self, **options: Unpack[opts.GetModels]) -> Pages[responses.ModelEntry]:
        return self._paginate("/v1/models", responses.ModelEntry, options)

    @paginated
    def list_versions(
        self, name: str, **options: Unpack[opts.GetModelsVersions]
    ) -> Pages[responses.VersionEntry]:
        return self._paginate(build_path("models", name, "versions"), responses.VersionEntry, options)

    @operation
    def get_model(self, model: str) -> Steps[responses.VersionDetail]:
        """Return one version with its lineage and evaluation."""
        return self._call("GET", build_path("models", model), responses.VersionDetail)

    @operation
    def get_drift(self, model: str, *, since: datetime | str | None = None) -> Steps[responses.DriftReport]:
        """Compare a version's inputs from `since` on, by default the last 500, with its training data."""
        query = {"since": since.isoformat() if isinstance(since, datetime) else since}
        return self._call("GET", build_path("models", model, "drift"), responses.DriftReport, query=query)

    @operation
    def export_model(self, model: str) -> Steps[bytes]:
        """Return one version as a file for `import_model`, with its card and lineage."""
        return (yield from self._send("GET", build_path("models", model, "export"))).content

    @operation
    def import_model(self, name: str, source: File) -> Steps[responses.VersionDetail]:
        """Store the exported version `source` as the next version of `name`."""
        path = build_path("models", name, "import")
        return self._call("POST", path, responses.VersionDetail, files=[("file", source)])

    @operation
    def get_alias(self, name: str, *, alias: str = "champion") -> Steps[responses.AliasDetail]:
        """Return the version of `alias`, and the version that a rollback would restore."""
        return self._call("GET", build_path("models", name, "aliases", alias), responses.AliasDetail)

    @operation
    def update_model(self, name: str, **options: Unpack[opts.PatchModels]) -> Steps[responses.ModelEntry]:
        return self._call("PATCH", build_path("models", name), responses.ModelEntry, body=options)

    @operation
    def delete_model(self, model: str) -> Steps[None]:
        """Delete the version `name@3`, or every version of `name`."""
        yield from self._send("DELETE", build_path("models", model))

    @operation
    def promote_version(
        self, name: str, version: int, *, alias: str = "champion", force: bool = False
    ) -> Steps[responses.Alias]:
        """Point `alias` at `version`. `force` allows a version that has other inputs or cannot serve."""
        path, body = (
            build_path("models", name, "aliases", alias),
            {"version": version, "force": force or None},
        )
        return self._call("PUT", path, responses.Alias, body=body)

    @operation
    def roll_back_alias(
        self, name: str, *, alias: str = "champion", from_version: int | None = None, force: bool = False
    ) -> Steps[responses.Alias]:
        """Undo the last promotion of `alias`, provided that it points at `from_version`."""
        if from_version is None:  # Without it, a retry would undo a second promotion.
            path = build_path("models", f"{name}@{alias}")
            from_version = (yield from self._call("GET", path, responses.VersionDetail)).version
        path = build_path("models", name, "aliases", alias, "rollback")
        query = {"from_version": from_version, "force": force or None}
        return (yield from self._call("POST", path, responses.Alias, query=query))

    @operation
    def delete_alias(self, name: str, *, alias: str = "champion") -> Steps[None]:
        yield from self._send("DELETE", build_path("models", name, "aliases", alias))

    # Operations

    @paginated
    def list_audit_entries(self, **options: Unpack[opts.GetAudit]) -> Pages[responses.StoredAuditEntry]:
        return self._paginate("/v1/audit", responses.StoredAuditEntry, options)

    @operation
    def check_liveness(self) -> Steps[responses.Health]:
        return self._call("GET", "/health/live", responses.Health)

    @operation
    def check_readiness(self) -> Steps[responses.Health]:
        return self._call("GET", "/health/ready", responses.Health)

    @operation
    def get_metrics(self) -> Steps[str]:
        """Return the metrics in the Prometheus text format."""
        return (yield from self._send("GET", "/metrics")).text
