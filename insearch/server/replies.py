"""JSON answers, and errors as statuses. Every error is `{"detail": "one line"}`."""

import json
from collections.abc import Mapping
from typing import Any

import pydantic_core
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from insearch.errors import InputError, InsearchError, NotFoundError

REFUSED = (HTTPException, RequestValidationError, ClientDisconnect, InsearchError)


def reply(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Lists, dictionaries and dataclasses as they are. Checking a thousand hits would take as long as finding them."""
    try:
        body = pydantic_core.to_json(document, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:  # a file's name need not be UTF-8, and only escapes can carry it
        body = json.dumps(document, default=vars).encode()
    return Response(body, status, headers, "application/json")


def refusal(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """A path or a key that it quotes may hold line breaks."""
    return reply({"detail": "\\n".join(detail.splitlines())}, status, headers)


async def refuse(_request: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            return refusal(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            first = error.errors()[0]
            return refusal(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}"[:300])
        case ClientDisconnect():
            return refusal(400, "the request was cut short")
        case NotFoundError():
            return refusal(404, str(error))
        case InputError():
            return refusal(422, str(error))
    return refusal(500, str(error))
