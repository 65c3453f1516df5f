"""The options by which `search` and `copies` hand over what they find."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from click import option

from insearch.cli.arguments import PATH
from insearch.cli.console import check_writable, progress_bars, tell, write_text
from insearch.errors import InputError

if TYPE_CHECKING:
    from insearch.collection import Collection


def export_options(command: Callable[..., None]) -> Callable[..., None]:
    command = option("--clips", type=PATH, metavar="DIR", help="Also cut each result out as a video file.")(command)
    command = option("--edl", type=PATH, metavar="FILE", help="Also write an edit decision list.")(command)
    return option("--csv", type=PATH, metavar="FILE", help="Also write a table for a spreadsheet.")(command)


@dataclass
class Exports:
    csv: Path | None
    edl: Path | None
    clips: Path | None
    html: Path | None = None

    def check(self, index: Path, video: Path | None = None) -> None:
        """Refuses, before the work starts, a path that can't be written or that would replace the command's input."""
        from insearch.media.files.finding import EXTENSIONS

        taken = {os.path.realpath(video): "the video"} if video else {}
        for name, path in vars(self).items():
            if path is None:
                continue
            real = os.path.realpath(path)
            if name != "clips" and {path.suffix.lower(), Path(real).suffix.lower()} & set(EXTENSIONS):
                raise InputError(f"--{name} {path} is named like a photo or a video; give a name that ends in .{name}")
            if name != "clips" and Path(real).suffix != f".{name}" and Path(real).is_relative_to(index.resolve()):
                raise InputError(f"--{name} {path} lies in the index's folder; give a name that ends in .{name}")
            if real in taken:
                raise InputError(f"--{name} {path} is the same path as {taken[real]}")
            taken[real] = f"--{name}"
            check_writable(path, is_folder=name == "clips")

    def write(self, found: Sequence[Any], as_csv: Callable[[Any], str], collection: "Collection") -> None:
        """`found` are hits, appearances or copies."""
        if self.csv is not None:
            from insearch.formats.table import UTF8_MARK

            write_text(self.csv, UTF8_MARK + as_csv(found))
        if self.edl is not None:
            from insearch.formats.edl import format_edl

            write_text(self.edl, format_edl(found, collection))
        if self.clips is not None:
            from insearch.formats.clips import write_clips

            with progress_bars() as progress:
                written = write_clips(found, collection, self.clips, progress=progress)
            tell(f"wrote {sum(path is not None for path in written)} of {len(found)} clips to {self.clips}")
