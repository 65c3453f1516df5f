"""The FastAPI app: the API, its description and the page."""

import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from insearch.common.arguments import checked_paths, checked_strings, require
from insearch.errors import InputError
from insearch.index import Index
from insearch.media.picture import FilePath
from insearch.server.guard import Guard, Token, host_name
from insearch.server.replies import REFUSED, refuse
from insearch.server.routes import collection, concepts, jobs, people, pictures, saved, search, timing
from insearch.server.schemas import Error
from insearch.server.service import Service
from insearch.store.reader import absolute

PAGE = Path(__file__).parent / "page"

_ERRORS: dict[int | str, dict[str, Any]] = {
    422: {"model": Error, "description": "The request can't be used."},
    "4XX": {"model": Error, "description": "401: no token. 403: not allowed. 404: not in the index. 413: too large."},
    503: {"model": Error, "description": "The queue is full."},
}


def create_app(
    index: Index,
    *,
    add_from: Sequence[FilePath] = (),
    token: str | None = None,
    hosts: Collection[str] = (),
    protected: bool = False,
) -> FastAPI:
    """An app to run, or to mount in another under any path.

    Media may be added only from the folders `add_from`. `hosts` are the names, besides localhost, by which it is
    reached. Without a `token` it answers only on loopback, unless it is `protected` by the app that mounts it.
    """
    require("index", index, Index, "what Index.open gave")
    add_from, hosts = checked_paths("add_from", add_from), list(map(host_name, checked_strings("hosts", hosts)))
    for folder in add_from:
        if not Path(folder).is_dir():
            raise InputError(f"media can't be added from {folder}: it isn't a folder")
    service = Service(index, list(map(absolute, add_from)), None if token is None else Token(token))

    @contextlib.asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    app = FastAPI(
        title="insearch",
        summary="Find every shot where an object, a person or a place appears.",
        version="1",
        docs_url=None,  # both viewers of the description load scripts from the internet
        redoc_url=None,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys(REFUSED, refuse),
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(Guard, token=service.token, hosts=hosts, protected=protected)
    security = [] if token is None else [Depends(HTTPBearer(auto_error=False))]  # the guard checks it
    for routes in (search, timing, pictures, collection, saved, concepts, people, jobs):
        app.include_router(routes.router, prefix="/api", responses=_ERRORS, dependencies=security)
    app.add_route("/", lambda _request: FileResponse(PAGE / "index.html"), include_in_schema=False)
    app.mount("/page", StaticFiles(directory=PAGE))
    return app
