"""Checks recorded traffic against TGI's own OpenAPI document."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest
from jsonschema import Draft202012Validator

from tests.servers.tgi import Exchange


def assert_matches_spec(exchanges: Iterable[Exchange]) -> None:
    """Validate against `openapi.json` in the folder `BAYESPE_TGI_SPEC`; skip the test when that is unset."""
    if not (folder := os.environ.get("BAYESPE_TGI_SPEC")):
        pytest.skip("BAYESPE_TGI_SPEC does not name a folder with TGI's openapi.json")
    spec = json.loads(Path(folder, "openapi.json").read_text(), object_hook=_allow_null)
    error = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorResponse"}}}}

    def validate(value: Any, part: dict[str, Any]) -> None:
        schema = part["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": spec["components"]}).validate(value)

    for exchange in exchanges:
        (operation,) = spec["paths"][exchange.path].values()
        if exchange.body is not None:
            validate(exchange.body, operation["requestBody"])
        if isinstance(exchange.reply, dict | list):
            validate(exchange.reply, operation["responses"].get(str(exchange.status), error))


def _allow_null(node: dict[str, Any]) -> dict[str, Any]:
    """Rewrite OpenAPI's `nullable`, which JSON Schema lacks."""
    return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node
