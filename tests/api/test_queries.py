import re


def test_every_route_rejects_unknown_query_parameters(client):
    paths = client.get("/openapi.json").json()["paths"]
    operations = [
        (method, path, operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
        if path.startswith("/v1/")
    ]
    assert len(operations) > 20
    for method, path, operation in operations:
        response = client.request(method, re.sub(r"{\w+}", "absent", path), params={"unit": "cm"})
        assert (response.status_code, response.json()["field"]) == (422, "unit"), path
        documented = {one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"}
        named = response.json()["detail"].partition("which takes ")[2].removesuffix(".").split(", ")
        assert set(named) == (documented or {"none"}), path
