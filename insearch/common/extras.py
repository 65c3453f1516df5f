"""How to add an extra to this installation."""

import importlib.util
import shlex
import sys


def install(extra: str) -> str:
    """Advice that names the extra's own packages: `insearch[extra]` would fail, as insearch isn't on PyPI.

    The command names this interpreter, which may not be on the PATH. An environment from uv has no pip.
    """
    from importlib import metadata

    try:
        required = [line.partition(";") for line in metadata.requires("insearch") or ()]
    except metadata.PackageNotFoundError:  # it runs from a clone
        required = []
    packages = [name.strip() for name, _, marker in required if shlex.split(marker) == ["extra", "==", extra]]
    if importlib.util.find_spec("pip"):
        command = [sys.executable, "-m", "pip", "install"]
    else:
        command = ["uv", "pip", "install", "--python", sys.executable]
    return f"install the extra `{extra}` with: {shlex.join(command + (packages or [f'.[{extra}]']))}"
