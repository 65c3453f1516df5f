"""Searching, explaining a hit, and exporting."""

import functools
import json
from collections.abc import Callable
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Response

from insearch.analysis.appearances.appearance import Appearance, TrackPoint
from insearch.analysis.copies.copy import Copy
from insearch.collection import Collection
from insearch.errors import InputError
from insearch.formats.edl import format_edl
from insearch.formats.table import UTF8_MARK, format_appearances_csv, format_copies_csv, format_csv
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
    """Hits, appearances or copies as a CSV table, JSON or a CMX 3600 EDL, or hits as a TREC run."""
    what = next(name for name in ("copies", "appearances", "hits") if getattr(request, name) is not None)
    text = await service.media.run(lambda: _exported(format, what, request, service.index.collection))
    headers = {"Content-Disposition": f'attachment; filename="{what}.{"txt" if format == "trec" else format}"'}
    return Response(text.encode(errors="backslashreplace"), headers=headers, media_type=_MEDIA_TYPES[format])


def _appearance(track: list[schemas.TrackPoint], **fields: Any) -> Appearance:
    return Appearance(track=[TrackPoint(point.time, list(point.box)) for point in track], **fields)


def _exported(format: Format, what: str, request: schemas.ExportRequest, collection: Collection) -> str:
    kinds: dict[str, tuple[Callable[..., Any], Callable[..., str]]] = {
        "hits": (Hit, functools.partial(format_csv, right=request.right, wrong=request.wrong)),
        "appearances": (_appearance, format_appearances_csv),
        "copies": (Copy, format_copies_csv),
    }
    make, as_csv = kinds[what]
    found = [make(**dict(one)) for one in getattr(request, what)]
    match format:
        case "csv":
            return UTF8_MARK + as_csv(found)
        case "json":
            marks = {"right": request.right, "wrong": request.wrong} if what == "hits" else {}
            return json.dumps({what: [one.to_json() for one in found], **marks})
        case "trec":
            if what != "hits":
                raise InputError(f"a TREC run ranks shots, so {what} can't be exported as one")
            return format_run({quote(request.title, safe=""): [(hit.shot, hit.score) for hit in found]})
        case "edl":
            return format_edl(found, collection, request.title)
