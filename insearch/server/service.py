"""What the routes of one app share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from insearch.index import Index
from insearch.native.device import threads
from insearch.server.guard import Token
from insearch.server.jobs import Jobs
from insearch.server.limits import QUEUE, BoundedExecutor
from insearch.server.pictures import Pictures
from insearch.server.searching import CachingSearcher


class Service:
    def __init__(self, index: Index, folders: Sequence[Path], token: Token | None) -> None:
        self.index, self.folders, self.token = index, folders, token
        self.pictures = Pictures(index.saved.pictures)
        self.searcher = CachingSearcher(index, self.pictures)
        self.jobs = Jobs(index, folders, self.pictures)
        workers = min(max(threads(), 2), 8)
        self.searches = BoundedExecutor(workers, QUEUE, "searches")
        self.media = BoundedExecutor(workers, QUEUE, "pictures and clips")
        self.lookups = BoundedExecutor(4, 4 * QUEUE, "look-ups")

    def close(self) -> None:
        """Stop the jobs, and delete the temporary pictures."""
        self.jobs.close()
        self.pictures.close()


async def _of(request: Request) -> Service:
    return request.app.state.service


Serving = Annotated[Service, Depends(_of)]
