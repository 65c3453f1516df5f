"""Listing, naming and correcting people."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from insearch.analysis.people.library import Face, Person, Summary
from insearch.common.progress import Progress
from insearch.server.jobs import Job
from insearch.server.replies import reply
from insearch.server.routes.collection import Limit
from insearch.server.routes.pictures import JPEG
from insearch.server.schemas import Body, ConceptName, Number, ShotId
from insearch.server.service import Serving

router = APIRouter(prefix="/people", tags=["people"])


class PeopleList(BaseModel):
    people: list[Person]


class Overview(BaseModel):
    grouped: bool
    people: list[Summary]


class Naming(Body):
    name: ConceptName | None


class Merging(Body):
    other: Number


class WrongFace(Body):
    shot: ShotId
    face: Annotated[Number | None, Field(description="Without it, all the person's faces in the shot are meant.")] = (
        None
    )


@router.get("", response_model=PeopleList)
async def list_people(service: Serving, offset: Number = 0, limit: Number | None = None) -> Response:
    """Group any new faces, and give what `insearch people --json` does."""
    return await service.searches.run(lambda: reply({"people": service.index.people.all(offset, limit)}))


@router.post("", status_code=202, response_model=Job)
async def group_faces(service: Serving) -> Response:
    """Group any new faces as a job, which suits the first grouping of a large archive. Its result is empty."""

    def work(progress: Progress) -> dict[str, Any]:
        service.index.people.summaries(limit=0, progress=progress)
        return {}

    return reply(service.grouping.submit("people", [], work), 202)


@router.delete("", status_code=204)
async def forget_people(service: Serving) -> None:
    """Erase all groups, names and corrections."""
    await service.searches.run(service.index.people.forget)


@router.get("/overview", response_model=Overview)
async def summarise_people(service: Serving, offset: Number = 0, limit: Limit = 100) -> Response:
    """The people, each with one face and the number of their shots. It lists none until grouping has been asked for."""

    def work() -> Response:
        grouped = service.index.people.is_grouped()
        return reply({"grouped": grouped, "people": service.index.people.summaries(offset, limit) if grouped else []})

    return await service.searches.run(work)


@router.get("/names", response_model=list[str])
async def list_names(service: Serving) -> Response:
    """The names that a search may give under `named`."""
    return reply(await service.lookups.run(service.index.people.names))


@router.get("/faces/{face}", response_class=Response, responses=JPEG)
async def portrait(face: Number, service: Serving) -> Response:
    """A small square picture of a face."""
    return Response(await service.media.run(lambda: service.index.people.portrait(face)), media_type="image/jpeg")


@router.get("/{id}/faces", response_model=list[Face])
async def list_faces(
    id: Number, service: Serving, offset: Number = 0, limit: Limit = 100, doubtful_first: bool = False
) -> Response:
    """A person's faces, from the most typical to the least, or the other way round."""
    people = service.index.people
    return reply(await service.searches.run(lambda: people.faces(id, offset, limit, doubtful_first=doubtful_first)))


@router.patch("/{id}", response_model=Person)
async def name_person(id: Number, request: Naming, service: Serving) -> Response:
    """Name a person, or with null take the name away."""
    return reply(await service.searches.run(lambda: service.index.people.name(id, request.name)))


@router.post("/{id}/merge", response_model=Person)
async def merge_people(id: Number, request: Merging, service: Serving) -> Response:
    """Give a person all the faces of the `other`, whose id ends."""
    return reply(await service.searches.run(lambda: service.index.people.merge(id, request.other)))


@router.post("/{id}/take-out", response_model=Person)
async def take_out_face(id: Number, request: WrongFace, service: Serving) -> Response:
    """Take a wrong face out of a group. The answer is the new person that it becomes."""
    return reply(await service.searches.run(lambda: service.index.people.take_out(id, request.shot, request.face)))
