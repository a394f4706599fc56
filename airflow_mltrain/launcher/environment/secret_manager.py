"""Reads secrets from Google's Secret Manager, as the node's own service account."""

from __future__ import annotations

import base64
import json
import os
from typing import Any, Mapping

from ..failure import Failure
from ..log.redaction import Redactor
from ..protocol.plan import Plan
from ..stores.base import StoreError, with_retries
from ..stores.web import Refusal, request

_ADVICE = {
    403: "The job's service account needs roles/secretmanager.secretAccessor on the secret.",
    404: "Check the secret's name, version and project.",
}


def access_secrets(resources: Mapping[str, str], plan: Plan, redactor: Redactor) -> dict[str, str]:
    """`resources` maps a variable to `projects/P/secrets/S`, with or without `/versions/V`."""
    what, flavor = "a token for Secret Manager", {"Metadata-Flavor": "Google"}
    # The token server is on the node's own link, where no proxy can reach it.
    token = _get(what, plan.google_token_url, flavor, is_direct=True)["access_token"]
    redactor.add(token)
    values = {}
    for name, resource in resources.items():
        version = resource if "/versions/" in resource else f"{resource}/versions/latest"
        url = f"{plan.secret_manager.rstrip('/')}/v1/{version}:access"
        answer = _get(f"secrets[{name!r}]", url, {"Authorization": f"Bearer {token}"})
        content = base64.b64decode(answer["payload"].get("data", ""), altchars=b"-_")
        if b"\0" in content:
            message = (
                f"secrets[{name!r}] holds a zero byte, as no variable can. Store it as base64."
            )
            raise Failure("setup_failed", message, retryable=False)
        values[name] = os.fsdecode(content)
        redactor.add(values[name])
    return values


def _get(what: str, url: str, headers: Mapping[str, str], is_direct: bool = False) -> Any:
    def call() -> Any:
        with request("GET", url, headers, is_direct=is_direct) as response:
            return json.loads(response.read())

    try:
        return with_retries(call)
    except StoreError as error:
        message = f"Could not get {what}: {error}"
        if isinstance(error, Refusal):
            parts = message, _explanation(error.body), _ADVICE.get(error.http_status)
            message = " ".join(filter(None, parts))
        raise Failure("setup_failed", message, retryable=error.retryable) from None


def _explanation(body: bytes) -> str:
    try:
        return str(json.loads(body)["error"]["message"])[:1000]
    except (LookupError, TypeError, ValueError):
        return ""
