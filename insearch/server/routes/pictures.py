"""The pictures that examples are made of."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from insearch.media.picture import encode, read_picture
from insearch.saved.pictures import frame_of
from insearch.server import schemas
from insearch.server.service import Serving

router = APIRouter(tags=["pictures"])

Side = Annotated[int, Query(ge=16, le=4096, description="The longer side, at most.")]
JPEG: dict[int | str, dict[str, Any]] = {200: {"content": {"image/jpeg": {}}}}
_UPLOAD = {"required": True, "content": {"image/*": {"schema": {"type": "string", "format": "binary"}}}}


@router.post("/pictures", status_code=201, openapi_extra={"requestBody": _UPLOAD})
async def upload_picture(request: Request, service: Serving) -> schemas.Picture:
    """The body is the file itself. The picture is kept for a while, and for good once a saved search has it."""
    with service.media.one():
        data = await request.body()
        return await service.media.run_admitted(lambda: service.pictures.add(data))


@router.post("/pictures/take", status_code=201)
async def take_frame(moment: schemas.Moment, service: Serving) -> schemas.Picture:
    """Make a picture of an indexed photo, or of a moment of an indexed video."""
    collection = service.index.collection

    def work() -> schemas.Picture:
        frame = collection.frame(**dict(moment))
        return service.pictures.add(frame_of(collection.media(moment.name), frame, service.index.folder))

    return await service.media.run(work)


@router.get("/pictures/{id}", response_class=Response, responses=JPEG)
async def show_picture(id: schemas.PictureId, service: Serving, side: Side = 1600) -> Response:
    """The picture as an upright JPEG, whatever its own format."""
    jpeg = await service.media.run(lambda: encode(read_picture(service.pictures.path(id), side), "JPEG"))
    return Response(jpeg, media_type="image/jpeg")


@router.get("/pictures/{id}/size")
async def measure_picture(id: schemas.PictureId, service: Serving) -> schemas.Picture:
    """The picture's size in pixels, in which boxes and masks are measured."""
    picture = await service.media.run(lambda: read_picture(service.pictures.path(id), 64))
    return schemas.Picture(id=id, size=list(picture.size))


@router.get("/pictures/{id}/faces")
async def find_faces(id: schemas.PictureId, service: Serving) -> list[list[int]]:
    """A box for each face, from left to right."""
    return await service.searches.run(lambda: service.index.faces(service.pictures.path(id)))
