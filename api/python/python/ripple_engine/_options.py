"""Converts the arguments of public calls to the forms that the native module takes."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from numbers import Integral
from typing import Literal, NamedTuple, TypeAlias
from uuid import UUID

import pyarrow as pa

from . import _native
from .errors import BuildError

Names: TypeAlias = str | Iterable[str]
"""One name, or several."""
Span: TypeAlias = timedelta | str
"""A length of time. As text it is written like `"30d"` or `"1h 30m"`."""
AsOf: TypeAlias = int | datetime
"""A point in a Pond's history: a version, or a time."""
Value: TypeAlias = str | bool | int | float | Decimal | bytes | date | time | datetime | timedelta | UUID | None
"""The value of a query's parameter."""
NativeValue: TypeAlias = "str | bool | int | float | tuple[str, pa.DataType] | None"

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)


def names(given: Names | None) -> list[str]:
    """One name, several or none, as a list."""
    return [given] if isinstance(given, str) else list(() if given is None else given)


def span(given: Span | None) -> int | None:
    """A length of time in microseconds."""
    if isinstance(given, timedelta) and given >= timedelta(0):
        return given // _MICROSECOND
    return None if given is None else _native.parse_span(str(given))


def size(given: int | str | None) -> int | None:
    """An amount of memory or disk in bytes."""
    return None if given is None else _native.parse_size(str(given))


def micros(moment: datetime | None) -> int | None:
    """The microseconds from 1970 to `moment`. One with no time zone is in UTC, as in SQL."""
    if moment is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or timezone.utc) - _EPOCH) // _MICROSECOND


def point(given: AsOf) -> tuple[bool, int]:
    """Whether `given` is a version, and then that version or a time."""
    if isinstance(given, datetime):
        return False, micros(given) or 0
    if isinstance(given, bool) or not isinstance(given, int | Integral) or not 0 <= int(given) < 2**63:
        raise BuildError(f"{given!r} is neither a version nor a time; give a number from `history`, or a datetime")
    return True, int(given)


def moment(micros: int) -> datetime:
    """The time that is `micros` after 1970."""
    return _EPOCH + micros * _MICROSECOND


def value(given: Value) -> NativeValue:
    """A parameter as a plain value, or as text and the type to cast it to."""
    if given is None or isinstance(given, str | bool | float):
        return given
    if isinstance(given, int | Integral):
        return int(given) if -(2**63) <= given < 2**63 else (str(given), pa.decimal128(38, 0))
    if isinstance(given, bytes):
        return "".join(f"\\x{byte:02X}" for byte in given), pa.binary()
    if isinstance(given, timedelta):
        return f"{given.days} days {given.seconds} seconds {given.microseconds} microseconds", pa.duration("us")
    if isinstance(given, UUID):
        return str(given), pa.binary(16)
    if isinstance(given, datetime):
        return str(given), pa.timestamp("us", "UTC" if given.tzinfo else None)
    if isinstance(given, date | time):
        return str(given), pa.scalar(given).type
    if isinstance(given, Decimal):
        return f"{given:f}", pa.scalar(Decimal(f"{given:f}")).type
    raise TypeError(f"a parameter cannot be a {type(given).__name__}; give a number, text, bytes, a date or a time")


def values(params: Sequence[Value]) -> list[NativeValue]:
    """The values of `$1`, `$2` and so on."""
    if isinstance(params, str | bytes | Mapping):
        raise TypeError("`params` is a list of values, such as [7] for $1")
    return [value(param) for param in params]


class TableOptions(NamedTuple):
    """The options of a write. `None` leaves an option as the table has it."""

    pk: list[str] | None
    retain_n: int | None
    retain_t: int | None
    clear_retain_n: bool
    clear_retain_t: bool
    cluster_by: list[str] | None
    interleave: bool | None
    cluster_bits: int | None
    replace_schema: bool


def table_options(
    pk: Names | None = None,
    retain_t: Span | None = None,
    retain_n: int | Literal["all"] | None = None,
    cluster_by: Names | None = None,
    interleave: bool | None = None,
    cluster_bits: int | None = None,
    replace_schema: bool = False,
) -> TableOptions:
    """Checks and collects the options of a write."""
    for name, number in [("retain_n", None if retain_n == "all" else retain_n), ("cluster_bits", cluster_bits)]:
        if number is not None and not (isinstance(number, Integral) and 0 <= int(number) < 2**32):
            raise BuildError(f"`{name}` must be a whole number that is not negative, but it is {number!r}")
    return TableOptions(
        pk=None if pk is None else names(pk),
        retain_n=None if retain_n == "all" else retain_n,
        retain_t=None if retain_t == "all" else span(retain_t),
        clear_retain_n=retain_n == "all",
        clear_retain_t=retain_t == "all",
        cluster_by=None if cluster_by is None else names(cluster_by),
        interleave=interleave,
        cluster_bits=cluster_bits,
        replace_schema=replace_schema,
    )


class RunSettings(NamedTuple):
    """The settings of one run."""

    ivm: bool = True
    require_incremental: bool = False
    now: int | None = None
    purpose: Literal["write", "explain", "verify"] = "write"


class CatchmentSettings(NamedTuple):
    """The settings to open a Catchment with. `None` is the engine's default."""

    threads: int | None
    memory_limit: int | None
    cache_limit: int | None
    grace: int | None
    wait: int | None
    now: int | None
    cluster: str | None
