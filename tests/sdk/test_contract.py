"""The SDK against the OpenAPI document and its own distribution's metadata."""

import inspect
import re
import tomllib

import httpx
import pytest

from samplewise import Client
from tools.generate_sdk import SDK_DIRECTORY, generate_modules

ARGUMENTS = {
    "mobile": b"",
    "standard": b"",
    "mesh": b"",
    "file": b"",
    "source": b"",
    "request": {},
    "from_version": 1,
    "number": "x",
}


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


class RequestCaptured(Exception):
    pass


def capture_request(request):
    raise RequestCaptured(request)


def list_sdk_requests():
    """Call every method with placeholder arguments, and yield its first request."""
    sdk = Client()
    sdk._pool = httpx.Client(transport=httpx.MockTransport(capture_request))
    for name, method in inspect.getmembers(sdk, inspect.ismethod):
        if name.startswith("_") or name == "close":
            continue
        arguments = {
            parameter.name: ARGUMENTS.get(parameter.name, [(b"", b"")] if parameter.name == "pairs" else "x")
            for parameter in inspect.signature(method).parameters.values()
            if parameter.name in ARGUMENTS
            or (parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD)
        }
        with pytest.raises(RequestCaptured) as raised:
            list(method(**arguments))
        yield raised.value.args[0]


def test_sdk_methods_cover_exactly_the_documented_routes(document):
    expected = {
        (method.upper(), re.sub(r"{\w+}", "x", path))
        for path, operations in document["paths"].items()
        for method in operations
    }
    actual = {(request.method, request.url.path.replace("champion", "x")) for request in list_sdk_requests()}
    assert actual == expected


def test_generated_modules_are_current(document):
    for path, source in generate_modules(document).items():
        assert path.read_text(encoding="utf-8") == source, "run `make sdk`"


def test_client_distribution_has_version_and_requirements_of_server():
    sdk, server = (
        tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        for directory in (SDK_DIRECTORY, SDK_DIRECTORY.parent)
    )
    assert (sdk["version"], sdk["requires-python"]) == (server["version"], server["requires-python"])
    assert set(sdk["dependencies"]) <= set(server["dependencies"])
