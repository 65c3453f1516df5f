"""Adding and removing media, and watching or stopping any job."""

import functools
import os
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

from insearch.errors import InputError, NotFoundError
from insearch.media.files.finding import entries_of, lies_under
from insearch.server import schemas
from insearch.server.jobs import Job
from insearch.server.replies import reply
from insearch.server.service import Service, Serving
from insearch.store.catalogue import CATALOGUE

router = APIRouter(tags=["jobs"])

MOST_ENTRIES = 1000


@router.get("/folder", response_model=schemas.Listing)
async def list_folder(path: schemas.AnyPath, service: Serving) -> Response:
    """The first folders and media in a folder that may be added from."""

    def work() -> Response:
        try:
            found = entries_of(_permitted(service, path), CATALOGUE)
        except OSError as error:
            raise InputError(f"can't list {path}: {error.strerror}") from error
        found = [entry for entry in found if not entry.is_symlink() or lies_under(entry.path, service.folders)]
        found.sort(key=lambda entry: not entry.is_dir())
        entries = [{"path": entry.path, "is_folder": entry.is_dir()} for entry in found[:MOST_ENTRIES]]
        return reply({"entries": entries, "total": len(found)})

    return await service.lookups.run(work)


@router.post("/jobs", status_code=202, response_model=Job)
async def start_job(request: schemas.JobRequest, service: Serving) -> Response:
    """Add media, or take them out of the index. Each file can be found as soon as it is committed."""

    def work() -> Job:
        if request.action == "add":
            paths = [_permitted(service, path) for path in request.paths]
            return service.jobs.submit("add", paths, functools.partial(service.add, paths))
        return service.jobs.submit("remove", request.paths, functools.partial(service.remove, request.paths))

    return reply(await service.lookups.run(work), 202)


@router.post("/channels", status_code=202, response_model=Job)
async def add_channels(request: schemas.ChannelsRequest, service: Serving) -> Response:
    """Start a job that gives channels to the indexed files that lack them. Its `paths` are the channels' names."""
    work = functools.partial(service.add_channels, request.channels)
    return reply(service.jobs.submit("channels", [*request.channels], work), 202)


@router.get("/jobs", response_model=list[Job])
async def list_jobs(service: Serving) -> Response:
    """The jobs that have changed the index since the server started, the latest first."""
    return reply(service.jobs.all())


@router.get("/jobs/{id}", response_model=Job)
async def get_job(id: str, service: Serving) -> Response:
    """A job's state and progress, and in the end its result."""
    return reply(service.job(id)[0])


@router.delete("/jobs/{id}", status_code=202, response_model=Job)
async def cancel_job(id: str, service: Serving) -> Response:
    """A job stops soon, and what it has added stays. A removal that has begun runs to its end."""
    service.job(id)[1].cancel(id)
    return reply(service.job(id)[0])


def _permitted(service: Service, path: str) -> str:
    """Returns a path if media may be added from it. A refusal doesn't tell whether a path outside exists."""
    if not service.folders:
        raise HTTPException(403, "this server was started without any folder to add media from")
    if not Path(path).is_absolute() or not lies_under(path, service.folders):
        raise HTTPException(403, f"{path:.200} isn't an absolute path under {' or '.join(map(str, service.folders))}")
    if not os.path.exists(path):  # noqa: PTH110 - never raises
        raise NotFoundError(f"{path:.200}: no such file or folder")
    return path
