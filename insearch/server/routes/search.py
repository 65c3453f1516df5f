"""Searching, explaining a hit, and exporting."""

import json
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Response

from insearch.collection import Collection
from insearch.formats.edl import format_edl
from insearch.formats.table import format_csv
from insearch.formats.trec import format_run
from insearch.search.comparison import Comparison
from insearch.search.ranking import Hit
from insearch.server import schemas
from insearch.server.replies import reply
from insearch.server.service import Serving

router = APIRouter(tags=["search"])

Format = Literal["csv", "json", "trec", "edl"]
_MEDIA_TYPES = {"csv": "text/csv", "json": "application/json", "trec": "text/plain", "edl": "text/plain"}
_EXPORTS: dict[int | str, dict[str, Any]] = {200: {"content": {one: {} for one in _MEDIA_TYPES.values()}}}


@router.post("/search", response_model=schemas.Results)
async def search(request: schemas.SearchRequest, service: Serving) -> Response:
    """The best shots first. To refine, send the same examples again with `right` and `wrong`."""
    return await service.searches.run(lambda: reply(service.searcher.search(request)))


@router.post("/compare", response_model=list[Comparison])
async def compare(request: schemas.ComparisonRequest, service: Serving) -> Response:
    """Why a shot matches an example: the points in both that each channel takes for the same."""
    return reply(await service.searches.run(lambda: service.searcher.compare(request)))


@router.post("/export/{format}", response_class=Response, responses=_EXPORTS)
async def export(format: Format, request: schemas.ExportRequest, service: Serving) -> Response:
    """Hits as a file: a CSV table, JSON, a TREC run, or a CMX 3600 EDL."""
    text = await service.media.run(lambda: _exported(format, request, service.index.collection))
    headers = {"Content-Disposition": f'attachment; filename="hits.{"txt" if format == "trec" else format}"'}
    return Response(text.encode(errors="backslashreplace"), headers=headers, media_type=_MEDIA_TYPES[format])


def _exported(format: Format, request: schemas.ExportRequest, collection: Collection) -> str:
    hits = [Hit(**dict(hit)) for hit in request.hits]
    match format:
        case "csv":
            return "\ufeff" + format_csv(hits, request.right, request.wrong)  # the mark tells Excel that it is UTF-8
        case "json":
            return json.dumps({"hits": [hit.to_json() for hit in hits], "right": request.right, "wrong": request.wrong})
        case "trec":
            return format_run({quote(request.title, safe=""): [(hit.shot, hit.score) for hit in hits]})
        case "edl":
            return format_edl(hits, collection, request.title)
