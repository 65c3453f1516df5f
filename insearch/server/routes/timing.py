"""From when to when: appearances, copies and clips. The first two read video again, so they are jobs."""

import asyncio
import contextlib
import tempfile
import threading
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask
from starlette.requests import ClientDisconnect

from insearch.analysis.copies.copy import Copies
from insearch.common.progress import Progress
from insearch.errors import InputError, StoreError
from insearch.formats.clips import clip_name
from insearch.media.video.cutting import cut
from insearch.server import limits, schemas
from insearch.server.jobs import Job
from insearch.server.replies import reply
from insearch.server.schemas import Name, Number, Seconds
from insearch.server.service import Serving

router = APIRouter(tags=["from when to when"])

_UPLOAD = {"required": True, "content": {"video/*": {"schema": {"type": "string", "format": "binary"}}}}


@router.post("/appearances", status_code=202, response_model=Job)
async def find_appearances(request: schemas.AppearancesRequest, service: Serving) -> Response:
    """Follow the target round the `top` hits. The job's result is as for `search --appearances`, with `warnings`."""

    def work() -> Job:
        follow = service.searcher.follower(request)
        return service.following.submit("appearances", [], follow)

    return reply(await service.searches.run(work), 202)


@router.post("/copies", status_code=202, response_model=Job)
async def find_copies(request: schemas.CopiesRequest, service: Serving) -> Response:
    """Find what recurs within the archive, or of one indexed file. The job's result has `copies` and `warnings`."""

    def work() -> Job:
        path = None if request.name is None else service.index.collection.media(request.name)
        paths = [] if path is None else [str(path)]
        return service.copying.submit("copies", paths, lambda tell: _result(service.index.copies(path, progress=tell)))

    return reply(await service.lookups.run(work), 202)


@router.post("/copies/upload", status_code=202, response_model=Job, openapi_extra={"requestBody": _UPLOAD})
async def find_copies_of_upload(
    request: Request, service: Serving, name: Annotated[Name, Query(max_length=255)] = "upload"
) -> Response:
    """The same for the video or photo that is the body, which the result calls `name`. It is deleted with the job."""
    with contextlib.ExitStack() as held:
        held.enter_context(service.uploads.one())
        try:
            suffix = "".join(filter(str.isalnum, Path(name).suffix))[:10]  # a few formats are known only by it
            path = _temporary_folder(held) / f"upload.{suffix}"
            with path.open("wb") as file:
                async for piece in request.stream():
                    await asyncio.to_thread(file.write, piece)
        except OSError as error:
            raise StoreError(f"can't keep the upload: {error.strerror}") from error

        def work(progress: Progress) -> dict[str, Any]:
            try:
                result = _result(service.index.copies(path, progress=progress))
            except InputError as error:
                error.cause = error.cause.replace(str(path), name)
                raise
            warnings = [warning.replace(str(path), name) for warning in result["warnings"]]
            return {"copies": [copy | {"query_file": name} for copy in result["copies"]], "warnings": warnings}

        return reply(service.copying.submit("copies", [name], work, held), 202)


@router.get("/cut", response_class=Response, responses={200: {"content": {"video/mp4": {}}}})
async def cut_clip(
    request: Request, name: Name, start: Seconds, end: Seconds, service: Serving, video_track: Number = 0
) -> Response:
    """Up to ten minutes of a video as `--clips` cuts them: to the frame, with the source's size and sound."""
    if not start < end <= start + limits.CUT_SECONDS:
        raise InputError(f"a clip may last up to {limits.CUT_SECONDS} s, and can't run from {start} s to {end} s")
    abandoned = threading.Event()

    def check(_seconds: float) -> None:
        if abandoned.is_set():
            raise ClientDisconnect

    def work() -> Response:
        with contextlib.ExitStack() as held:
            source = service.index.collection.media(name)
            try:
                cut(source, start, end, video_track, path := _temporary_folder(held) / "clip.mp4", check)
            except OSError as error:
                raise StoreError(f"can't write the clip: {error.strerror}") from error
            filename, delete = f"{clip_name(str(source), start)}.mp4", BackgroundTask(held.pop_all().close)
            return FileResponse(path, media_type="video/mp4", filename=filename, background=delete)

    cutting = asyncio.ensure_future(service.cuts.run(work))
    try:
        while not cutting.done() and not await request.is_disconnected():
            await asyncio.wait([cutting], timeout=0.25)
    finally:
        abandoned.set()
    return await cutting


def _temporary_folder(held: contextlib.ExitStack) -> Path:
    return Path(held.enter_context(tempfile.TemporaryDirectory(prefix="insearch-"))).resolve()


def _result(copies: Copies) -> dict[str, Any]:
    return {"copies": [copy.to_json() for copy in copies], "warnings": copies.warnings}
