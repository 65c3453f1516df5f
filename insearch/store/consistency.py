"""The rules that hold between the catalogue's tables. A breach shows damage, or a writer's bug."""

import json

from insearch.store import lettering
from insearch.store.database import DamageError, format_of, require_integrity
from insearch.store.reader import Reader

_KEPT = "(SELECT id FROM files WHERE state != 'deleted')"
_LIVE = "SELECT 1 FROM files WHERE state = 'live'"
_RULES = (
    (1, "two files have one path", f"{_LIVE} GROUP BY path HAVING count(*) > 1"),
    (1, "two files have one name", f"{_LIVE} GROUP BY name HAVING count(*) > 1"),
    (1, "a shot has no file", f"SELECT 1 FROM shots WHERE file NOT IN {_KEPT}"),
    (1, "a keyframe has no file", f"SELECT 1 FROM keyframes WHERE file NOT IN {_KEPT}"),
    (
        1,
        "a keyframe has no shot",
        """SELECT 1 FROM keyframes k JOIN files f ON f.id = k.file WHERE f.state = 'live'
           AND NOT EXISTS (SELECT 1 FROM shots WHERE file = k.file AND number = k.shot)""",
    ),
    (
        3,
        "a keyframe has no thumbnail",
        "SELECT 1 FROM keyframes WHERE thumbnails NOT IN (SELECT id FROM segments) AND file NOT IN damaged",
    ),
    (2, "a transcript has no file", f"SELECT 1 FROM transcripts WHERE file NOT IN {_KEPT}"),
    (2, "a cue has no transcript", "SELECT 1 FROM cues WHERE transcript NOT IN (SELECT id FROM transcripts)"),
    (2, "a shot has a cue that is gone", "SELECT 1 FROM cue_shots WHERE cue NOT IN (SELECT id FROM cues)"),
    (2, "a cue isn't in the text index", "SELECT 1 FROM cues WHERE id NOT IN (SELECT id FROM cue_index_docsize)"),
    (4, "shown text has no keyframe", "SELECT 1 FROM lettering WHERE keyframe NOT IN (SELECT id FROM keyframes)"),
    *(
        (4, "shown text isn't indexed", f"SELECT 1 FROM lettering WHERE id NOT IN (SELECT id FROM {index}_docsize)")
        for index in lettering.INDEXES
    ),
)
"""For each rule: the first format that has it, a description of a breach, and a query that finds one."""


def require_consistent(reader: Reader) -> None:
    """Raises `DamageError` at the first breach."""
    db, version = reader.db, format_of(reader.db)
    require_integrity(db)
    for first, breach, query in _RULES:
        if version >= first and db.execute(query).fetchone():
            raise DamageError(breach)
    try:
        reader.settings()
        for storage in reader.storage_names():
            reader.storage(storage).all()
    except json.JSONDecodeError:
        raise DamageError("its settings, or a segment's facts, can't be read") from None
    if reader.count_files() != db.execute(f"SELECT count(*) FROM ({_LIVE})").fetchone()[0]:
        raise DamageError("its count of files is wrong")
    if version >= 2 and reader.gaps() != dict(db.execute("SELECT channel, count(*) FROM lacking GROUP BY channel")):
        raise DamageError("its count of the files that lack a channel is wrong")
