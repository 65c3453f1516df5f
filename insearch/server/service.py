"""What the routes of one app share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request

from insearch.common.progress import Progress
from insearch.errors import NotFoundError
from insearch.index import Index
from insearch.native.device import threads
from insearch.server.guard import Token
from insearch.server.jobs import Job, Jobs
from insearch.server.limits import QUEUE, UPLOADS, BoundedExecutor, Quota
from insearch.server.pictures import Pictures
from insearch.server.searching import CachingSearcher
from insearch.store.reader import reading

RESULTS = 16
"""How many results of appearances, and of copies, are kept. They are far larger than those of other jobs."""


class Service:
    def __init__(self, index: Index, folders: Sequence[Path], token: Token | None) -> None:
        self.index, self.folders, self.token = index, folders, token
        self.pictures = Pictures(index.saved.pictures)
        self.searcher = CachingSearcher(index, self.pictures)
        self._queues = Jobs(), Jobs(RESULTS), Jobs(RESULTS), Jobs()
        self.jobs, self.following, self.copying, self.grouping = self._queues
        """Adding and removing media, appearances, copies, and grouping faces. None of the four waits for another."""
        self.uploads, self.cuts = Quota(UPLOADS, "uploaded videos"), BoundedExecutor(1, QUEUE, "clips to cut")
        workers = min(max(threads(), 2), 8)
        self.searches = BoundedExecutor(workers, QUEUE, "searches")
        self.media = BoundedExecutor(workers, QUEUE, "pictures and clips")
        self.lookups = BoundedExecutor(4, 4 * QUEUE, "look-ups")

    def job(self, id: str) -> tuple[Job, Jobs]:
        """A job as it is now, and its queue."""
        for queue in self._queues:
            for job in queue.all():
                if job.id == id:
                    return job, queue
        raise NotFoundError(f"there is no job {id!r:.40}; only the latest since the server started are kept")

    def add(self, paths: list[str], progress: Progress) -> dict[str, Any]:
        return self.index.add(paths, only_under=self.folders, progress=progress).to_json()

    def add_channels(self, names: Sequence[str], progress: Progress) -> dict[str, Any]:
        return self.index.add_channels(names, progress=progress).to_json()

    def remove(self, paths: list[str], _progress: Progress) -> dict[str, Any]:
        """What isn't an absolute path must be an indexed file's name: the server's working folder is no guide."""
        held = self.index.collection
        removed = self.index.remove([path if path.startswith("/") else held.file(path).path for path in paths])
        with reading(self.index.folder) as reader:
            self.pictures.erase_removed(reader)
        self.following.forget()
        self.copying.forget()
        return {"removed": removed}

    def close(self) -> None:
        """Stop the jobs, and delete the temporary pictures."""
        for queue in self._queues:
            queue.close()
        self.pictures.close()


async def _of(request: Request) -> Service:
    return request.app.state.service


Serving = Annotated[Service, Depends(_of)]
