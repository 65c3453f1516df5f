"""XML from files that may be damaged or hostile."""

import html
import os
import re
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

from insearch.errors import InputError
from insearch.media.files.text import read_text

MAX_BYTES = 64 << 20
DEEPEST = 100
"""How deep elements may be nested, since their readers recurse."""
MOST_ELEMENTS = 1_000_000
MOST_DECLARED = 1000
"""How many attributes a DTD may declare. Expat goes through them all at each element."""

# Hand-edited files have bare ampersands and HTML's entities, whose meaning is plain.
_LOOSE = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)(?:\w{1,32};)?")


def parse_xml(text: str) -> tuple[ElementTree.Element, str | None]:
    """The root, with all that comes before any damage, and what that damage is. Nothing is fetched or expanded.

    Tags and attributes lose their namespace and are put in lower case, since both vary between programs.
    """
    tree, parser, damage = _Tree(), expat.ParserCreate(), None
    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler, parser.EndElementHandler = tree.start, tree.end
    parser.CharacterDataHandler = tree.builder.data
    parser.AttlistDeclHandler, parser.EntityDeclHandler = tree.declare, _refuse_entity
    try:
        parser.Parse(_LOOSE.sub(lambda loose: html.escape(html.unescape(loose[0])), text.lstrip("\ufeff \t\r\n")), True)
    except expat.ExpatError as error:
        damage = f"it isn't well-formed XML: {error}"
    if not tree.elements:
        raise InputError(str(damage))
    return tree.builder.close(), damage


def read_xml(path: str | os.PathLike[str], text: str | None = None) -> ElementTree.Element:
    """The root of a file that must have no damage. `text` is its content, if that has been read."""
    text = read_text(path, MAX_BYTES) if text is None else text
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that an XML file may have")
    try:
        root, damage = parse_xml(text)
    except InputError as error:
        raise error.about(str(path)) from None
    if damage:
        raise InputError(f"{path}: {damage}")
    return root


class _Tree:
    """Builds the elements, and stops at the first that passes a limit."""

    def __init__(self) -> None:
        self.builder = ElementTree.TreeBuilder()
        self.elements = self._depth = self._declared = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.elements, self._depth = self.elements + 1, self._depth + 1
        if self._depth > DEEPEST:
            raise InputError(f"its elements are nested more than {DEEPEST} deep")
        if self.elements > MOST_ELEMENTS:
            raise InputError(f"it has more than the {MOST_ELEMENTS:,} elements that an XML file may have")
        self.builder.start(_plain(tag), {_plain(name): value for name, value in attributes.items()})

    def end(self, tag: str) -> None:
        self._depth -= 1
        self.builder.end(_plain(tag))

    def declare(self, *_: Any) -> None:
        self._declared += 1
        if self._declared > MOST_DECLARED:
            raise InputError(f"it declares more than {MOST_DECLARED:,} attributes; take its DTD out")


def _refuse_entity(*_: Any) -> None:
    raise InputError("it declares XML entities, which aren't expanded; write their text in place")


def _plain(name: str) -> str:
    return name.rpartition(":")[2].lower()
