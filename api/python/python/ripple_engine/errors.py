"""Ripple's exceptions. Each kind is chosen by what the caller should do next, and the failed call changed nothing."""

import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from ._reports import CheckReport

__all__ = [
    "BuildError",
    "CheckError",
    "ConflictError",
    "DeltaError",
    "InputError",
    "LimitError",
    "QueryError",
    "RippleError",
    "RippleWarning",
    "StorageError",
]

_PACKAGE = os.path.dirname(__file__) + os.sep


class RippleError(Exception):
    """Any failure of the engine."""

    kind: ClassVar[str] = "build"
    """The word that `ripple-run` prints in `error[...]`."""
    checks: "Sequence[CheckReport]" = ()
    """The checks that stopped a commit: those that found rows, with the first of them, and those that could not run."""


class BuildError(RippleError, ValueError):
    """A definition or call is wrong. Fix the code."""

    kind = "build"


class DeltaError(RippleError, ValueError):
    """A change does not fit its table, such as a repeated pk or a missing column. Fix the data."""

    kind = "delta"


class InputError(RippleError):
    """A file or a stream of rows could not be read."""

    kind = "input"


class QueryError(RippleError):
    """A query is wrong, or an expression failed on some row. The exception of a fold or function is its `__cause__`."""

    kind = "query"


class CheckError(RippleError):
    """A check found rows, so nothing was committed. Fix the data."""

    kind = "check"


class ConflictError(RippleError):
    """Another writer committed first. Run again."""

    kind = "conflict"


class StorageError(RippleError):
    """The store failed, or a stored file is damaged."""

    kind = "storage"


class LimitError(RippleError):
    """A documented limit was exceeded."""

    kind = "limit"


class RippleWarning(UserWarning):
    """Something that you should know, though the work went on."""


# The rest of this module is called by the native one.


def from_engine(kind: str, message: str, failed_checks: str) -> RippleError:
    """The exception for an error of the engine. `failed_checks` is JSON."""
    error = next((known for known in RippleError.__subclasses__() if known.kind == kind), RippleError)(message)
    if checks := json.loads(failed_checks):
        from ._reports import CheckReport, from_json  # That module imports this one.

        error.checks = [from_json(CheckReport, check) for check in checks]
    return error


def kind_of(exception: BaseException) -> str:
    """The kind of error with which `exception` fails a run."""
    return exception.kind if isinstance(exception, RippleError) else BuildError.kind


def one_line(exception: BaseException) -> str:
    """`exception`, and the line of the user's code that raised it."""
    frames = _users_frames(traceback.extract_tb(exception.__traceback__))
    places = [f" ({frame.filename}, line {frame.lineno})" for frame in frames]
    return _headline(exception) + "".join(places[-1:])


def with_traceback(exception: BaseException) -> str:
    """`exception`, followed by its traceback and those of its causes, without Ripple's own frames."""
    whole = traceback.TracebackException.from_exception(exception)
    part: traceback.TracebackException | None = whole
    while part is not None:
        part.stack = traceback.StackSummary.from_list(_users_frames(part.stack))
        part = part.__cause__ or part.__context__
    lines = list(whole.format())
    if isinstance(exception, RippleError):
        # Its message may be long, and is already the headline.
        del lines[-len(list(whole.format_exception_only())) :]
    return f"{_headline(exception)}\n{''.join(lines)}".rstrip()


def warn(message: str) -> None:
    """Raises a `RippleWarning` at the user's call."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level += 1
        frame = frame.f_back
    warnings.warn(message, RippleWarning, stacklevel=level)


def _headline(exception: BaseException) -> str:
    if isinstance(exception, RippleError):
        return str(exception)
    return f"{type(exception).__name__}: {exception}".removesuffix(": ")


def _users_frames(frames: traceback.StackSummary) -> list[traceback.FrameSummary]:
    return [frame for frame in frames if not frame.filename.startswith((_PACKAGE, "<frozen importlib"))]
