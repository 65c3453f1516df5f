"""XML from files that may be damaged or hostile."""

import html
import re
from xml.etree import ElementTree

from insearch.errors import InputError

# Hand-edited files have bare ampersands and HTML's entities, whose meaning is plain.
_LOOSE = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)(?:\w{1,32};)?")


def parse_xml(text: str) -> tuple[ElementTree.Element, str | None]:
    """The root, with all that comes before any damage, and what that damage is. Nothing is fetched or expanded."""
    if "<!ENTITY" in text:
        raise InputError("it declares XML entities, which aren't expanded; write their text in place")
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(["start"])
    root, damage = None, None
    try:
        parser.feed(_LOOSE.sub(lambda loose: html.escape(html.unescape(loose[0])), text.lstrip("\ufeff \t\r\n")))
        for event in parser.read_events():
            if root is None and isinstance(event[-1], ElementTree.Element):
                root = event[-1]
        parser.close()
    except ElementTree.ParseError as error:
        damage = f"it isn't well-formed XML: {error}"
    if root is None:
        raise InputError(damage)
    return root, damage


def local_name(name: str) -> str:
    """A tag or an attribute without its namespace."""
    return name.rpartition("}")[2]
