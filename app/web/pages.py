"""The web pages: static HTML, scripts and styles that load all data from the API."""

import hashlib
import secrets
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.core.errors import NotFound
from app.web import examples

# Each name is that of a template and of a script under static/pages.
_PAGES = {
    "/": "match",
    "/search": "search",
    "/collections": "collections",
    "/collections/{name}": "collection",
    "/review": "review",
    "/age": "age",
    "/datasets": "datasets",
    "/datasets/{ref}": "dataset",
    "/jobs/{id}": "job",
    "/models": "models",
    "/models/{ref}": "model",
    "/forecast": "forecast",
    "/docs": "docs",
}
# The nonce is for the case report, which inherits this policy when the Age page opens it in a tab.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Trusted Types without a policy make the browser reject every string-to-markup conversion.
_TRUSTED_TYPES_POLICY = "; require-trusted-types-for 'script'; trusted-types 'none'"

_STATIC = Path(__file__).with_name("static")

router = APIRouter()
router.include_router(examples.router)


def _build_headers(nonce: str, *, allow_markup: bool = False) -> dict[str, str]:
    policy = _CONTENT_SECURITY_POLICY.format(nonce=nonce)
    return {
        "content-security-policy": policy if allow_markup else policy + _TRUSTED_TYPES_POLICY,
        "x-frame-options": "DENY",
        "referrer-policy": "same-origin",
        "cache-control": "no-cache",
    }


@cache
def _load_templates() -> Environment:
    environment = Environment(loader=PackageLoader("app.web"), autoescape=True, undefined=StrictUndefined)
    environment.globals.update(release=version("samplewise"))
    return environment


@cache
def _compute_asset_hash() -> str:
    """Return the hash in static URLs, which lets browsers cache files without mixing releases."""
    files = sorted(path for path in _STATIC.rglob("*") if path.is_file())
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


@cache
def _load_static_files() -> StaticFiles:
    return StaticFiles(directory=_STATIC)


def _create_page_endpoint(name: str) -> Callable[[Request], Awaitable[Response]]:
    async def render_page(request: Request) -> Response:
        nonce, prefix = secrets.token_urlsafe(), request.state.settings.path_prefix
        static = f"{prefix}/static/{_compute_asset_hash()}"
        html = (
            _load_templates()
            .get_template(f"{name}.html")
            .render(page=name, nonce=nonce, prefix=prefix, static=static)
        )
        # Swagger UI renders the Markdown of the OpenAPI document as markup.
        return HTMLResponse(html, headers=_build_headers(nonce, allow_markup=name == "docs"))

    return render_page


for _path, _name in _PAGES.items():
    router.add_api_route(
        _path, _create_page_endpoint(_name), methods=["GET", "HEAD"], include_in_schema=False
    )


@router.api_route("/static/{asset_hash}/{path:path}", methods=["GET", "HEAD"], include_in_schema=False)
async def get_static_file(asset_hash: str, path: str, request: Request) -> Response:
    if asset_hash != _compute_asset_hash():
        raise NotFound("These files belong to another release. Reload the page.")
    response = await _load_static_files().get_response(path, request.scope)
    response.headers.update(
        _build_headers(secrets.token_urlsafe()) | {"cache-control": "max-age=31536000, immutable"}
    )
    return response


@router.get("/favicon.ico", include_in_schema=False)
async def get_favicon() -> Response:
    """Return the icon that browsers request for responses other than the pages."""
    return FileResponse(_STATIC / "icon.svg", headers=_build_headers(secrets.token_urlsafe()))
