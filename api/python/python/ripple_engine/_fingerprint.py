"""Hashes a Python function with all that decides its results, so that an edit is noticed.

The hash covers its bytecode, its defaults, and the values and functions that it names, followed through the user's
own modules. Of an installed library it takes only the named functions and the version. It leaves out comments, line
numbers and paths, and is the same in every process.
"""

import copyreg
import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_PLAIN_TYPES = (type(None), bool, int, float, complex, str, type(Ellipsis))
# A function that calls these on a variable is keeping a log, which is not one of its inputs.
_LOGGING_METHODS = ("append", "extend")


def fingerprint(function: object, *settings: object) -> bytes:
    """The hash of `function` and its `settings`."""
    # The function's own package is the user's code, even where it has been installed like a library.
    home = str(getattr(getattr(function, "func", function), "__module__", "")).partition(".")[0]
    return _Hasher(home).digest((function, settings))


class _Hasher:
    """Hashes the objects that can be reached from one, each of them once."""

    def __init__(self, home: str) -> None:
        self._home = home
        # Each object is kept beside its hash, so that no other gets its id.
        self._seen: dict[int, tuple[object, bytes]] = {}

    def digest(self, value: object) -> bytes:
        if type(value) in _PLAIN_TYPES:
            return ascii(value).encode()
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, b"a cycle")
            self._seen[id(value)] = (value, self._compound(value))
        return self._seen[id(value)][1]

    def _compound(self, value: Any) -> bytes:
        kind = type(value).__qualname__.encode()
        if type(value) in (bytes, bytearray):
            return _joined([kind, bytes(value)])
        if isinstance(value, set | frozenset):
            # The order of a set differs from process to process.
            return _joined([kind, *sorted(map(self.digest, value))])
        return _joined([kind, *map(self.digest, self._parts(value))])

    def _parts(self, value: Any) -> Iterable[object]:
        """The objects that decide how `value` behaves."""
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is dict:
            return [part for item in value.items() for part in item]
        if isinstance(value, CodeType):
            handlers = getattr(value, "co_exceptiontable", b"")
            return [value.co_code, handlers, value.co_consts, value.co_names, value.co_varnames, value.co_argcount]
        if isinstance(value, FunctionType):
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *self._named_by(value)]
        if isinstance(value, ModuleType):
            return self._library(value.__name__) or []
        if isinstance(value, type):
            members = [item for item in vars(value).items() if not item[0].startswith("__") or callable(item[1])]
            return [value.__qualname__, *(self._library(value.__module__) or [value.__bases__, members])]
        if isinstance(value, property):
            return [value.fget]
        if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, staticmethod | classmethod):
            return [value.__wrapped__]
        return self._state(value)

    def _state(self, value: Any) -> list[object]:
        """What `pickle` would save of an object. One that it cannot save, such as a lock, counts only by its type."""
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            return [type(value)]
        if isinstance(reduced, str):
            return [reduced, self._library(getattr(value, "__module__", None))]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _library(self, module: str | None) -> list[object] | None:
        """The name and version of the installed library that `module` is in, or None if it is the user's own code."""
        found = sys.modules.get(module or "")
        file = getattr(found, "__file__", None)
        package = (module or "").partition(".")[0]
        if package == self._home and package not in sys.stdlib_module_names:
            return None
        is_installed = file and (
            file.startswith(_STANDARD_LIBRARY) or "site-packages" in file or "dist-packages" in file
        )
        if is_installed or package in sys.builtin_module_names or package == __package__:
            return [module, str(getattr(sys.modules.get(package), "__version__", ""))]
        return None

    def _named_by(self, function: FunctionType) -> Iterator[object]:
        """The values outside `function` that its code reads."""
        library = self._library(function.__globals__.get("__name__"))
        if library:
            # A library's globals are its own business, but its decorators hold the user's functions.
            yield library
            yield getattr(function, "__wrapped__", None)
            yield [value for value in _closure(function).values() if callable(value) or type(value) in _PLAIN_TYPES]
            return
        steps = list(_instructions(function.__code__))
        # A variable that the function assigns, such as a count or a model loaded on first use, is not an input.
        written = {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
        written |= {step.argval for step in steps if step.opname == "STORE_DEREF"} & {*function.__code__.co_freevars}
        reads = {
            step.argval: None
            for step, following in pairwise(steps)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
            and not (following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _LOGGING_METHODS)
        }
        scope = function.__globals__ | _closure(function)
        values = [scope[name] for name in reads if name in scope and name not in written]
        for step in steps:
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError, ValueError):
                    values.append(import_module(step.argval))
        attributes = list(dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname))
        yield from self._with_attributes(values, attributes)

    def _with_attributes(self, values: list[object], names: list[str]) -> list[object]:
        """`values`, and what each module among them has under one of `names`."""
        for value in values:
            if isinstance(value, ModuleType):
                is_users = self._library(value.__name__) is None
                for found in (vars(value)[name] for name in names if name in vars(value)):
                    is_wanted = is_users or isinstance(found, FunctionType)
                    if is_wanted and not any(found is other for other in values):
                        values.append(found)
        return values


def _joined(parts: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in parts)).digest()


def _closure(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            values[name] = cell.cell_contents
    return values


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of `code`, and of the functions and comprehensions inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
