"""What hits, appearances and copies have in common, which is all that an edit decision list or a clip needs."""

from insearch.analysis.appearances.appearance import Appearance
from insearch.analysis.copies.copy import Copy
from insearch.search.ranking import Hit

Excerpt = Hit | Appearance | Copy
"""A stretch from `start` to `end` of a `video_track` of an indexed `file`, whose name in the index is `name`."""
