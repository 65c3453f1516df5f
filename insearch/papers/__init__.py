"""The published systems, as presets. docs/reference/papers.md says how to run them."""

import importlib
import importlib.util
from typing import Any

from insearch.common.extras import install
from insearch.errors import ModelError


def needed(module: str, purpose: str) -> Any:
    """A module of the `papers` extra. Raises `ModelError`, which says how to get it, if it isn't installed."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModelError(f"{purpose} needs {error.name or module}", advice=install("papers")) from error


def check_installed(package: str, purpose: str) -> None:
    """As `needed`, without the time that importing takes."""
    if importlib.util.find_spec(package) is None:
        needed(package, purpose)
