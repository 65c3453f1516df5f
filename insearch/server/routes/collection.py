"""What the index holds. Media are named by their place in the index, never by a path."""

import hashlib
import os
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse

from insearch.collection import Shot
from insearch.errors import InputError
from insearch.media.picture import encode
from insearch.media.video.preview import browser_type
from insearch.server import limits, schemas
from insearch.server.replies import reply
from insearch.server.routes.pictures import JPEG, Side
from insearch.server.schemas import Name, Number, Seconds
from insearch.server.service import Serving

router = APIRouter(tags=["collection"])

Limit = Annotated[int, Query(ge=1, le=1000)]


@router.post("/session", status_code=204)
async def open_session(request: Request, response: Response, service: Serving) -> None:
    """Trade the token for a cookie, which a browser sends for pictures and video too."""
    if token := service.token:
        name, path = token.cookie_name(request), request.scope.get("root_path") or "/"
        secure = request.scope["scheme"] == "https"
        response.set_cookie(name, token.cookie, path=path, secure=secure, httponly=True, samesite="strict")


@router.get("/info", response_model=dict[str, Any])
async def info(service: Serving) -> Response:
    """What `insearch info --json` gives, with the index's `id`, the folders to `add_from`, and the `limits`."""
    stated = {"picture_bytes": limits.PICTURE_BYTES, "json_bytes": limits.JSON_BYTES, "queue": limits.QUEUE}
    stated |= {"video_bytes": limits.VIDEO_BYTES, "cut_seconds": limits.CUT_SECONDS}
    id = hashlib.sha256(os.fsencode(service.index.folder)).hexdigest()[:16]
    ours = {"id": id, "add_from": list(map(str, service.folders)), "limits": stated}
    return await service.lookups.run(lambda: reply(service.index.info() | ours))


@router.get("/files", response_model=schemas.Files)
async def list_files(service: Serving, matching: str = "", offset: Number = 0, limit: Limit = 100) -> Response:
    """In order of name, the files whose name holds `matching`."""

    def work() -> Response:
        files = service.index.collection.files(matching, offset, limit)
        is_all = not offset and len(files) < limit  # which spares a second pass over every name
        return reply({"total": len(files) if is_all else service.index.collection.count(matching), "files": files})

    return await service.lookups.run(work)


@router.get("/shots", response_model=list[Shot])
async def list_shots(name: Name, service: Serving, offset: Number = 0, limit: Limit = 100) -> Response:
    """The shots of a file."""
    return reply(await service.lookups.run(lambda: service.index.collection.shots(name, offset, limit)))


@router.get("/shot", response_model=schemas.Surroundings)
async def describe_shot(id: Name, service: Serving, around: Annotated[int, Query(ge=0, le=100)] = 3) -> Response:
    """A shot with its file, its neighbours and what is said in it."""

    def work() -> Response:
        held = service.index.collection
        shot = held.shot(id)
        file = held.file(shot.file_name)
        return reply({"shot": shot, "file": file, "neighbours": held.around(id, around), "said": held.said(id)})

    return await service.lookups.run(work)


@router.get("/thumbnails/{keyframe}", response_class=Response, responses=JPEG)
async def thumbnail(keyframe: Number, service: Serving) -> Response:
    """A keyframe's small JPEG. It is kept in the index, so it needs no media."""
    jpeg = await service.lookups.run(lambda: service.index.collection.thumbnail(keyframe))
    return Response(jpeg, media_type="image/jpeg")


@router.get("/frame", response_class=Response, responses=JPEG)
async def frame(
    name: Name, service: Serving, time: Seconds = 0, page: Number = 0, side: Side = 1600, video_track: Number = 0
) -> Response:
    """A photo, a page, or what a video shows at `time`."""
    held = service.index.collection
    jpeg = await service.media.run(lambda: encode(held.frame(name, time, page, side, video_track), "JPEG"))
    return Response(jpeg, media_type="image/jpeg")


@router.get("/playback")
async def playback(name: Name, service: Serving) -> schemas.Playback:
    """How to play a video."""
    media_type = await service.media.run(lambda: browser_type(service.index.collection.media(name)))
    return schemas.Playback(direct=media_type is not None)


@router.get("/video", response_class=Response, responses={200: {"content": {"video/mp4": {}, "video/webm": {}}}})
async def video(name: Name, service: Serving) -> Response:
    """The file itself, in ranges, if browsers play it."""

    def work() -> tuple[Path, str | None]:
        path = service.index.collection.media(name)
        return path, browser_type(path)

    path, media_type = await service.media.run(work)
    if media_type is None:
        raise InputError(f"browsers don't play {name} as it is; ask for clips of it")
    return FileResponse(path, media_type=media_type)


@router.get("/clip", response_class=Response, responses={200: {"content": {"video/mp4": {}}}})
async def clip(name: Name, start: Seconds, end: Seconds, service: Serving, video_track: Number = 0) -> Response:
    """Up to a minute of any video, as H.264 and AAC."""
    data = await service.media.run(lambda: service.index.collection.clip(name, start, end, video_track))
    return Response(data, media_type="video/mp4")
