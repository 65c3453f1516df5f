"""What requests and answers look like. The library checks what they mean."""

import json
import os
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    create_model,
    model_validator,
)

from insearch.analysis.appearances.appearance import Confirmation
from insearch.analysis.concepts.labels import MOST_NAME
from insearch.collection import File, Shot
from insearch.search.feedback import MOST_MARKS
from insearch.search.query import DESCRIPTIONS, EXAMPLE_KINDS, EXAMPLES, KINDS, NAMES, WORDS, Kind
from insearch.server.limits import MOST_HITS

Name = Annotated[str, Field(min_length=1, max_length=16384, pattern=r"^[^\x00]*$")]
ShotId = Annotated[str, Field(max_length=16384, pattern=r"^\S+$")]
Shots = Annotated[list[ShotId], Field(max_length=MOST_MARKS)]
PictureId = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Seconds = Annotated[float, Field(ge=0, le=1e8)]
Number = Annotated[int, Field(ge=0, lt=1 << 53)]
ConceptName = Annotated[Name, Field(max_length=MOST_NAME)]


def _checked_path(text: str) -> str:
    if not text:
        raise ValueError("a path can't be empty")
    if b"\0" in os.fsencode(text):
        raise ValueError("a path can't hold a null character")
    return text


AnyPath = Annotated[str, AfterValidator(_checked_path)]
"""It may hold the escapes of bytes that aren't UTF-8."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Error(BaseModel):
    detail: str
    field: str | None = Field(None, description="Where a request doesn't fit its schema, as in body.object.0.box.")


class Example(Body):
    """The target is the box, or what is white in the mask, or where both overlap, or else the whole picture."""

    picture: PictureId
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = Field(None, description="x1, y1, x2, y2")
    mask: PictureId | None = Field(None, description="A picture of the same size.")


def _field_of(kind: Kind) -> Any:
    """A kind's type and default. One string counts as a list of one."""
    item: Any = {EXAMPLES: Example, NAMES: ConceptName, DESCRIPTIONS: Name, WORDS: Name}[kind.takes]
    listed = BeforeValidator(lambda given: [given] if isinstance(given, str) and kind.takes != EXAMPLES else given)
    return Annotated[list[item], Field(max_length=kind.most, description=kind.help), listed], []


if TYPE_CHECKING:  # a type checker can't follow what is made from the table of kinds
    Clauses = Body
    ExampleKind = str
else:
    Clauses = create_model("Clauses", __base__=Body, **{name: _field_of(kind) for name, kind in KINDS.items()})
    ExampleKind = Literal[EXAMPLE_KINDS]


class Query(Clauses):
    """Examples of one kind are views of one thing. Several kinds mean all of them in one shot."""

    within: AnyPath | None = Field(None, description="An indexed file's name, or the path of a file or folder.")
    right: Shots = Field([], description="Shots that show the target. They lead, and refine the search.")
    wrong: Shots = Field([], description="Shots that don't. They are dropped.")


class SearchRequest(Query):
    top: int = Field(100, ge=1, le=MOST_HITS)


class AppearancesRequest(SearchRequest):
    top: int = Field(20, ge=1, le=MOST_HITS)


class CopiesRequest(Body):
    name: Name | None = Field(None, description="An indexed file's. Without it, the whole archive is searched.")


def _checked_figures(figures: dict[str, Any]) -> dict[str, Any]:
    """Python's parser takes NaN and Infinity, which aren't JSON, and this refuses them at any depth."""
    json.dumps(figures, allow_nan=False)
    return figures


class Hit(BaseModel):
    shot: ShotId
    file: str
    start: Seconds | None
    end: Seconds | None
    time: Seconds | None
    box: Annotated[list[Number], Field(min_length=4, max_length=4)] | None
    size: Annotated[list[Number], Field(min_length=2, max_length=2)]
    score: FiniteFloat
    confident: bool
    evidence: Annotated[dict[str, dict[str, dict[str, Any]]], AfterValidator(_checked_figures)]
    keyframe: int = Field(-1, description="For /api/thumbnails; -1 if the shot is blank.")
    video_track: Number = Field(0, description="For /api/frame and /api/clip; 0 is a file's main video track.")
    probability: float = Field(0, ge=0, le=1, description="That the shot shows the target.")
    name: str = Field("", description="The file's name in the index.")


class Stretch(BaseModel):
    file: AnyPath
    start: Seconds | None
    end: Seconds | None
    name: str = ""
    video_track: Number = 0


class TrackPoint(BaseModel):
    time: Seconds | None
    box: tuple[int, int, int, int]


class Appearance(Stretch):
    confident: bool
    track: list[TrackPoint] = []
    confirmed_by: Confirmation
    shots: list[ShotId]
    size: tuple[Number, Number]


class Copy(Stretch):
    query_file: str
    query_start: Seconds | None
    query_end: Seconds | None
    mirrored: bool
    score: FiniteFloat
    speed: FiniteFloat = 1
    exact: bool = True
    query_name: str = ""
    query_video_track: Number = 0


class Results(BaseModel):
    hits: list[Hit]
    warnings: list[str]
    unknown: list[str] = Field(description="The marked shots that the index doesn't have, as after a removal.")


class ComparisonRequest(Body):
    example: Example
    kind: ExampleKind = "object"
    shot: ShotId


class ExportRequest(BaseModel):
    """Hits, appearances or copies as the server gave them, in the order wanted."""

    hits: list[Hit] | None = Field(None, max_length=MOST_HITS)
    appearances: list[Appearance] | None = Field(None, description="They are exported in place of any hits.")
    copies: list[Copy] | None = None
    title: Name = Field("insearch", description="The EDL's title, and the run's topic.")
    right: Shots = []
    wrong: Shots = []

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if (self.copies is None) == (self.hits is None and self.appearances is None):
            raise ValueError("give hits or appearances, or else copies")
        return self


class Moment(Body):
    name: Name = Field(description="An indexed file's.")
    time: Seconds | None = None
    page: Number = 0
    video_track: Number = 0


class Picture(BaseModel):
    id: PictureId
    size: list[int] = Field(description="Width and height as displayed.")


class Files(BaseModel):
    total: int
    files: list[File]


class Surroundings(BaseModel):
    shot: Shot
    file: File
    neighbours: list[Shot] = Field(description="In order, with the shot itself.")
    said: list[str]


class Playback(BaseModel):
    direct: bool = Field(description="Browsers play /api/video as it is. Otherwise join clips.")


class Renaming(Body):
    name: Annotated[Name, Field(max_length=200)]


class SearchToSave(Renaming, Query):
    pass


class SavedSearch(SearchToSave):
    id: int
    changed: float = Field(description="Seconds since 1970.")


class Lesson(Body):
    """A concept's labels: the marks of a saved search, or else `right` and `wrong`."""

    name: ConceptName
    saved: Number | None = Field(None, description="A saved search's id.")
    right: Shots = Field([], description="Examples.")
    wrong: Shots = Field([], description="Counter-examples.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.saved is not None and (self.right or self.wrong):
            raise ValueError("give a saved search, or right and wrong, and not both")
        return self


class JobRequest(Body):
    action: Literal["add", "remove"]
    paths: list[AnyPath] = Field(
        min_length=1, max_length=10_000, description="Absolute paths. To remove, a file's name works too."
    )


class ChannelsRequest(Body):
    channels: list[Literal["description", "ocr"]] = Field(min_length=1, max_length=2)


class Entry(BaseModel):
    path: str
    is_folder: bool


class Listing(BaseModel):
    entries: list[Entry]
    total: int
