"""The errors that insearch raises. Each message is one line that names the cause."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Self


class Problem(NamedTuple):
    """What is wrong with one file, where the work goes on without it."""

    file: str
    reason: str


class InsearchError(Exception):
    """The base of them all. Its message is `cause`, followed by `advice` if there is any.

    `cause` says what is wrong in words that suit every interface, and is all that the web page shows. `advice` is for
    someone at a terminal or in a program: a command, a flag, an environment variable, or a library's own words.
    """

    def __init__(self, cause: str, *, advice: str = "") -> None:
        super().__init__(cause)
        self.cause, self.advice = cause, advice

    def __str__(self) -> str:
        return f"{self.cause}; {self.advice}" if self.advice else self.cause

    def about(self, subject: str) -> Self:
        """The same error, with what it concerns in front: `raise error.about(f"topic {id}") from None`."""
        self.cause = f"{subject}: {self.cause}"
        return self


class InputError(InsearchError, ValueError):
    """An argument, a query or a file that the caller gave can't be used."""


class MediaError(InputError):
    """A picture or a video can't be read."""

    def __init__(self, file: object, reason: str, *, advice: str = "") -> None:
        super().__init__(f"{file}: {reason}", advice=advice)
        self.args = file, reason  # pickle calls the constructor with these
        self.file = str(file)
        self.reason = f"{reason}; {advice}" if advice else reason
        """The message without the file's name, for a report."""


class NotFoundError(InputError):
    """A file, a shot or a saved search isn't in the index."""


class ConflictError(InputError):
    """A saved search has changed since the caller read it."""


class NoFeaturesError(InputError):
    """An example is too plain or too small to search with."""


class StoreError(InsearchError):
    """An index is missing, damaged, of a newer format, or held by another writer."""


class ModelError(InsearchError):
    """A model can't be had, is damaged, or isn't the one that built the index."""


class DeviceError(InsearchError):
    """A GPU was asked for and doesn't work."""


class ClusterError(InsearchError):
    """A cluster can't be reached, or its workers can't do the job."""


@contextlib.contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Puts `subject`, such as "topic 9069", in front of the message of any `InputError` that is raised within."""
    try:
        yield
    except InputError as error:
        raise error.about(subject) from None
