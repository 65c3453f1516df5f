"""Reads the manual's examples, and follows a worked one as a reader would. tools/pictures.py uses this too."""

import re
import shlex
from pathlib import Path

import scenes

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def commands_of(page):
    """The arguments of each `insearch` command in the page's shell blocks."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = re.findall(r"^ *insearch .*", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines]


def follow(name):
    """In the working folder, save an example's files, and run its commands (but for `serve`) and its Python.

    Returns what each command printed, and the names that the Python defined.
    """
    page, names = DOCS / "examples" / f"{name}.md", {}
    for file, text in re.findall(r"as\s`(\S+)`:\n\n```\w+\n(.*?)```", page.read_text(), re.DOTALL):
        Path(file).write_text(text)
    printed = [scenes.insearch(*command, check=True).stdout for command in commands_of(page) if command[0] != "serve"]
    for example in python_examples(page):
        exec(example, names)
    return printed, names
