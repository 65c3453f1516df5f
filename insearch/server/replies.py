"""JSON answers, and errors as statuses. Every error has a `detail` of one line, which the page shows as it is."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import pydantic_core
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from insearch.errors import ConflictError, InputError, InsearchError, NotFoundError

log = logging.getLogger(__name__)

REFUSED = (HTTPException, RequestValidationError, ClientDisconnect, InsearchError)

_STATUSES = ((NotFoundError, 404), (ConflictError, 412), (InputError, 422), (InsearchError, 500))
_FAULTS = {
    "missing": "is missing",
    "extra_forbidden": "isn't something that the server knows",
    "string_too_short": "is empty",
    "string_too_long": "can have up to {max_length:,} characters",
    "too_short": "needs {min_length:,} or more entries",
    "too_long": "can have up to {max_length:,} entries",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than_equal": "must be at most {le:,}",
    "less_than": "must be less than {lt:,}",
    "literal_error": "must be {expected}",
    "value_error": "can't be used: {error}",
}
"""Our words for pydantic's types of error, filled in from the error's context."""


def reply(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A JSON answer that skips FastAPI's validation, which for a thousand hits takes as long as finding them."""
    try:
        body = pydantic_core.to_json(document, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:  # a file's name need not be UTF-8, and only escapes can carry it
        body = json.dumps(document, default=vars).encode()
    return Response(body, status, headers, "application/json")


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None, **more: str) -> Response:
    """A path or a key that the detail quotes may hold line breaks, which are escaped."""
    return reply({"detail": "\\n".join(detail.splitlines()), **more}, status, headers)


def public_message(error: InsearchError) -> str:
    """What a caller is told of an error. Its advice is for whoever runs the server, and goes to the log."""
    if not error.advice:
        return error.cause
    log.warning("%s", error)
    return error.cause if isinstance(error, InputError) else f"{error.cause}; the server's log says what to do"


async def refuse(_request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return refusal(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            return refusal(422, _in_words(first)[:300], field=".".join(map(str, first["loc"]))[:300])
        case InsearchError():
            return refusal(next(status for kind, status in _STATUSES if isinstance(error, kind)), public_message(error))
    return refusal(400, "the request was cut short")


def _in_words(fault: Mapping[str, Any]) -> str:
    """One of pydantic's errors as a sentence, such as "the request's object 1 box can have up to 4 entries"."""
    if fault["type"] == "json_invalid":
        return "the request isn't valid JSON"
    where = " ".join(str(part + 1) if isinstance(part, int) else part[:80] for part in fault["loc"][1:])
    what = _FAULTS.get(fault["type"], "isn't of the form that is expected").format_map(fault.get("ctx", {}))
    return f"the request's {where} {what}" if where else f"the request {what}"
