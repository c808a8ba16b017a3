"""The app factory: creates the shared services and registers the routes."""

import gc
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, closing, contextmanager
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI

from app.age import routes as age
from app.age.service import AgeService
from app.api import health
from app.api.dependencies import reject_unknown_parameters
from app.api.errors import COMMON_ERROR_STATUSES, describe_error_responses, register_error_handlers
from app.api.middleware import RequestMiddleware
from app.api.openapi import customize_openapi
from app.audit import routes as audit
from app.audit.writer import AuditWriter
from app.auth.access import Authenticator
from app.auth.dependencies import require_scope
from app.core.process_pool import preload_modules
from app.core.request_pool import RequestPool
from app.core.settings import Settings
from app.core.ttl_cache import AsyncTTLCache
from app.datasets import routes as datasets
from app.forecast import routes as forecast
from app.input_kinds import EXTRACTORS
from app.jobs import routes as jobs
from app.jobs.handlers import compare, evaluate, train
from app.jobs.queue import JobQueue
from app.jobs.worker import run_worker
from app.matching import refit
from app.matching import routes as matching
from app.matching.archive import MatchArchive
from app.prediction import jobs as prediction_jobs
from app.prediction import routes as prediction
from app.prediction.drift import routes as drift
from app.prediction.drift.monitor import DriftMonitor
from app.prediction.service import PredictionService
from app.registry import routes as registry
from app.registry.model_cache import ModelCache
from app.registry.transfer import ModelTransfer
from app.repositories import Repositories
from app.reviews import job as match_job
from app.reviews import routes as reviews
from app.reviews.service import ReviewService
from app.search import jobs as search_jobs
from app.search import routes as search
from app.search.service import SearchService
from app.web import pages
from app.webhooks import routes as webhooks
from app.webhooks.repository import WebhookRepository

JOB_HANDLERS = {
    handler.type: handler
    for handler in (
        train.HANDLER,
        compare.HANDLER,
        evaluate.HANDLER,
        prediction_jobs.HANDLER,
        match_job.HANDLER,
        refit.HANDLER,
        *search_jobs.HANDLERS,
    )
}
_API_MODULES = (prediction, matching, search, age, forecast, datasets, registry, reviews, webhooks, drift)
_PRELOADED_MODULES = (prediction, matching, search, age, forecast)


def open_worker(settings: Settings) -> AbstractContextManager[None]:
    preload_modules(*_PRELOADED_MODULES)
    refit.schedule_refits(settings, EXTRACTORS)
    search_jobs.schedule_reindexing_at_start(settings)
    return run_worker(settings, JOB_HANDLERS, EXTRACTORS)


@contextmanager
def open_app(settings: Settings, *, exposed: bool) -> Iterator[FastAPI]:
    """Open the store and the process pool, and yield the app. `exposed`: it listens beyond loopback."""
    preload_modules(*_PRELOADED_MODULES)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Repositories(settings)))
        queue = stack.enter_context(closing(JobQueue(store.database, JOB_HANDLERS, EXTRACTORS)))
        pool = stack.enter_context(closing(RequestPool(settings.processes, settings.time_limit_seconds)))
        cache = ModelCache(store.models, store.blobs)
        archive = ReviewService(store, queue, settings.match_retention_days)
        monitor = stack.enter_context(closing(DriftMonitor(store.database, store.blobs)))
        predictor = PredictionService(
            store.models, cache, pool, AuditWriter(store.audit.append_entries), monitor
        )
        services = (
            archive,
            SearchService(store, queue),
            WebhookRepository(store.database),
            settings,
            pool,
            queue,
            cache,
            predictor,
            AgeService(predictor, store.blobs),
            prediction_jobs.PredictionJobService(store, queue),
            monitor,
            ModelTransfer(store, EXTRACTORS),
            store.audit,
            store.datasets,
            store.models,
            store.aliases,
        )
        app = create_app(
            {
                "services": {type(service): service for service in services} | {MatchArchive: archive},
                "settings": settings,
                "blobs": store.blobs,
                "readiness": AsyncTTLCache(lambda _: store.check_ready()),
            }
        )
        app.servers = [{"url": settings.path_prefix}] if settings.path_prefix else []
        authenticator = Authenticator(store.keys, exposed=exposed)
        app.add_middleware(RequestMiddleware, settings=settings, authenticate=authenticator.authenticate)
        yield app


def create_app(state: dict[str, Any]) -> FastAPI:
    """Return the app with all routes. `state` becomes each request's `state`."""

    @asynccontextmanager
    async def provide_state(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        # Otherwise every large response makes the garbage collector traverse all imported modules.
        gc.freeze()
        yield state

    app = FastAPI(
        title="Samplewise",
        summary="Learns from distributions: scan matching, age from bone scans, ensembles and forecasts.",
        version=version("samplewise"),
        lifespan=provide_state,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False, "operation_spans": False},
    )
    responses = describe_error_responses(*COMMON_ERROR_STATUSES)
    strict_query = Depends(reject_unknown_parameters)
    for router in (*(module.router for module in _API_MODULES), jobs.create_router(JOB_HANDLERS)):
        app.include_router(router, dependencies=[strict_query], responses=responses)
    app.include_router(audit.router, dependencies=[require_scope("admin"), strict_query], responses=responses)
    app.include_router(
        health.metrics_router, dependencies=[require_scope("predict"), Depends(drift.update_drift_metrics)]
    )
    app.include_router(health.router)
    app.include_router(pages.router)
    register_error_handlers(app)
    customize_openapi(app)
    return app
