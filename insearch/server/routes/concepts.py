"""Teaching and managing concepts."""

from fastapi import APIRouter, Response

from insearch.analysis.concepts.library import Concept
from insearch.search.feedback import check_marks
from insearch.server import schemas
from insearch.server.replies import reply
from insearch.server.service import Serving

router = APIRouter(prefix="/concepts", tags=["concepts"])

_BUSY: dict[int | str, dict] = {409: {"model": schemas.Error, "description": "A job is writing the index."}}


@router.get("", response_model=list[Concept])
async def list_concepts(service: Serving) -> Response:
    """The concepts that have been taught, in order of name."""
    return reply(await service.lookups.run(service.index.concepts.all))


@router.post("", status_code=201, response_model=Concept, responses=_BUSY)
async def train_concept(lesson: schemas.Lesson, service: Serving) -> Response:
    """Learn a concept from marks, in place of any of that name. Marks on shots that the index lacks are passed over."""

    def work() -> Concept:
        marks = lesson if lesson.saved is None else service.index.saved.get(lesson.saved)
        check_marks(marks.right, marks.wrong)
        labels = dict.fromkeys(marks.right, 1) | dict.fromkeys(marks.wrong, 0)
        with service.jobs.between():
            return service.index.concepts.train({lesson.name: labels}, skip_unknown=True)[0]

    return reply(await service.searches.run(work), 201)


@router.delete("", status_code=204, responses=_BUSY)
async def remove_concept(name: schemas.ConceptName, service: Serving) -> None:
    """Delete a concept and its labels. Saved searches keep its name."""

    def work() -> None:
        with service.jobs.between():
            service.index.concepts.remove(name)

    await service.searches.run(work)
