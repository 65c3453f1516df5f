"""Saved searches and their marks."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Response

from insearch.errors import ConflictError, InputError
from insearch.saved.losses import Loss
from insearch.saved.searches import Search
from insearch.search.query_json import to_json, write_stored_example
from insearch.server import schemas
from insearch.server.replies import reply
from insearch.server.schemas import Number, SavedSearch
from insearch.server.service import Service, Serving

router = APIRouter(tags=["saved searches"])

IfMatch = Annotated[str, Header(description="The ETag that came with the version that this replaces.")]
_STALE: dict[int | str, dict] = {412: {"model": schemas.Error, "description": "It has changed since that ETag."}}


@router.get("/saved", response_model=list[SavedSearch])
async def list_saved(service: Serving) -> Response:
    """All saved searches, the one that was changed last first."""
    return await service.lookups.run(lambda: reply(list(map(_shown, service.index.saved.all()))))


@router.post("/saved", status_code=201, response_model=SavedSearch)
async def save(search: schemas.SearchToSave, service: Serving) -> Response:
    """Keep a search, with its pictures and marks, in the index's folder."""
    return _tagged(await service.media.run(lambda: _save(service, search)), 201)


@router.get("/saved/{id}", response_model=SavedSearch)
async def get_saved(id: Number, service: Serving) -> Response:
    """Without `id`, `name` and `changed`, it is a request for /api/search. Its ETag covers its marks too."""
    return _tagged(await service.lookups.run(lambda: service.index.saved.get(id)))


@router.put("/saved/{id}", response_model=SavedSearch, responses=_STALE)
async def replace_saved(
    id: Number, search: schemas.SearchToSave, service: Serving, if_match: IfMatch = "*"
) -> Response:
    """Replace its name, examples, concepts, words and marks. The pictures that it had stay for a while."""

    def work() -> Search:
        stored = service.index.saved.get(id)
        # A proxy that compresses an answer makes its ETag weak.
        tags = [tag.strip().removeprefix("W/") for tag in if_match.split(",")]
        if tags != ["*"] and _etag(stored) not in tags:
            raise ConflictError(f"the saved search {stored.name!r} has changed since it was opened")
        service.pictures.hold(stored)
        return _save(service, search, id, None if tags == ["*"] else stored.version)

    return _tagged(await service.media.run(work))


@router.patch("/saved/{id}", response_model=SavedSearch)
async def rename_saved(id: Number, renaming: schemas.Renaming, service: Serving) -> Response:
    """Change its name, and nothing else."""
    return _tagged(await service.lookups.run(lambda: service.index.saved.rename(id, renaming.name)))


@router.patch("/saved/{id}/marks", response_model=SavedSearch)
async def mark(id: Number, marks: dict[schemas.ShotId, bool | None], service: Serving) -> Response:
    """By shot: true for right, false for wrong, null for neither. Other marks stay."""
    return _tagged(await service.lookups.run(lambda: service.index.saved.mark(id, marks)))


@router.delete("/saved/{id}", status_code=204)
async def delete_saved(id: Number, service: Serving) -> None:
    """Delete it, and the pictures that no other saved search has. Those stay for a while, as uploads do."""

    def work() -> None:
        service.pictures.hold(service.index.saved.get(id))
        service.index.saved.delete(id)

    await service.media.run(work)


@router.get("/losses", response_model=list[Loss])
async def list_losses(
    service: Serving, file: schemas.AnyPath | None = None, concept: schemas.ConceptName | None = None
) -> Response:
    """What the saved searches have lost with removed files and deleted concepts, or would lose with this one."""

    def work() -> list[Loss]:
        saved = service.index.saved
        if file is not None and concept is not None:
            raise InputError("name a file or a concept, and not both")
        if file is not None:
            return saved.losses_without_files(service.searcher.path_of(file))
        return saved.losses() if concept is None else saved.losses_without_concept(concept)

    return reply(await service.media.run(work))


def _save(service: Service, search: schemas.SearchToSave, id: int | None = None, version: str | None = None) -> Search:
    with service.pictures.named(search):
        to_save = Search(search.name, id=id, **service.searcher.arguments(search))
        return service.index.saved.save(to_save, if_version=version)


def _etag(search: Search) -> str:
    return f'"{search.version}"'


def _tagged(search: Search, status: int = 200) -> Response:
    return reply(_shown(search), status, {"ETag": _etag(search)})


def _shown(search: Search) -> dict[str, Any]:
    return {"id": search.id, "name": search.name, "changed": search.changed} | to_json(search, write_stored_example)
