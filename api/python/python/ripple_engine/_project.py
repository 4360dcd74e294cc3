"""Imports a Pond's `src/pond.py` and `src/puddles.py` for the engine, and runs their functions when it asks."""

import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from pathlib import Path
from threading import RLock, Thread
from types import CodeType, ModuleType, TracebackType
from typing import NamedTuple

from . import _native, _registry
from ._function import Function
from ._puddle import PuddleDefinition
from ._ripple import Ripple
from .errors import BuildError

_STILL_DUCKSTRING = "the Pond's code imports `duckstring`; import from `ripple_engine` instead"


class LoadedRipple(NamedTuple):
    name: str
    parents: list[str]
    reads: list[str] | None
    writes: list[str] | None
    publish_delta: str | None
    start: Callable[[_native.Reply, _native.Run, list[str]], None]


class LoadedPuddle(NamedTuple):
    target: str
    fixed: bool
    start: Callable[[_native.Reply, _native.Hydration], None]


class Loaded(NamedTuple):
    """What a Pond defines in Python, and the files that it is in."""

    ripples: list[LoadedRipple]
    puddles: list[LoadedPuddle]
    functions: list[_native.Function]
    files: list[Path]


class _FreshLoader(SourceFileLoader):
    """Ignores cached bytecode, which would hide an edit that keeps a file's size and its time to the second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


_LOADERS = [(ExtensionFileLoader, EXTENSION_SUFFIXES), (_FreshLoader, [".py"])]


class _Code:
    """The modules of one Pond, as they were at one time.

    Two Ponds may each have a module called `helpers`, so only one Pond's modules are in `sys.modules` at a time.
    """

    _active: "_Code | None" = None

    def __init__(self, source: Path, stamps: object) -> None:
        self.source = source
        self.stamps = stamps
        self._modules: dict[str, ModuleType] = {}
        self._defined: list[object] = []
        self._failure: Exception | None = None
        self._traceback: TracebackType | None = None
        self._imported: set[str] = set()

    def definitions(self, entries: list[str]) -> list[object]:
        """Imports each of the modules `entries` that exists, and returns what their decorators have defined."""
        for name in entries:
            if not self._failure and name not in self._imported and (self.source / f"{name}.py").exists():
                self.activate()
                self._imported.add(name)
                with _registry.collecting() as defined:
                    self._import(name)
                self._defined += defined
        if self._failure:
            if isinstance(self._failure, ModuleNotFoundError) and self._failure.name == "duckstring":
                raise BuildError(_STILL_DUCKSTRING) from self._failure
            raise self._failure.with_traceback(self._traceback)
        return self._defined

    def activate(self) -> None:
        """Makes `import` find this Pond's modules."""
        with _lock:
            if _Code._active is not self:
                if _Code._active is not None:
                    _Code._active._deactivate()
                sys.path.insert(0, str(self.source))
                sys.modules.update(self._modules)
                for folder in {file.parent for file in self.source.rglob("*.py")}:
                    sys.path_importer_cache[str(folder)] = FileFinder(str(folder), *_LOADERS)
                _Code._active = self

    def _deactivate(self) -> None:
        inside = f"{self.source}{os.sep}"

        def is_ours(module: ModuleType) -> bool:
            attributes = getattr(module, "__dict__", {})
            # A package that has no `__init__.py` has only folders.
            places = [attributes["__file__"]] if attributes.get("__file__") else attributes.get("__path__", [])
            return any(str(place).startswith(inside) for place in places)

        self._modules = {name: module for name, module in list(sys.modules.items()) if is_ours(module)}
        for name in self._modules:
            del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry != str(self.source)]

    def _import(self, name: str) -> None:
        """Runs the file of the module `name`, even if the program has another module of that name."""
        file = str(self.source / f"{name}.py")
        spec = importlib.util.spec_from_file_location(name, file, loader=_FreshLoader(name, file))
        if spec is None or spec.loader is None or getattr(sys.modules.get(name), "__file__", None) == file:
            return
        try:
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
            _check_decorators(sys.modules[name])
        except Exception as failure:
            self._failure, self._traceback = failure, failure.__traceback__
        except BaseException:
            # The import was interrupted, so the next one must start afresh.
            self.stamps = None
            raise


def _check_decorators(module: ModuleType) -> None:
    """Refuses Duckstring's decorators. Where it is installed they would work, and their Ripples would be skipped."""
    for name in ("ripple", "puddle", "duckstring"):
        found = vars(module).get(name)
        home = found.__name__ if isinstance(found, ModuleType) else getattr(found, "__module__", None)
        if str(home).partition(".")[0] == "duckstring":
            raise BuildError(_STILL_DUCKSTRING)


_lock = RLock()
_imported: dict[Path, _Code] = {}


def load(folder: Path, samples: Path | None) -> Loaded:
    """What the Pond in `folder` defines. Its Puddles are included if `samples` is the root of a Catchment for them.

    `--watch` calls this again and again, so the modules are imported again only if one of their files has changed.
    """
    folder = folder.absolute()
    source = folder / "src"
    files = sorted(file for file in source.rglob("*.py") if file.is_file())
    stamps = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files]
    with _lock:
        if source not in _imported or _imported[source].stamps != stamps:
            _imported[source] = _Code(source, stamps)
        code = _imported[source]
        defined = code.definitions(["pond"] if samples is None else ["pond", "puddles"])
        code.activate()
        functions = [found._to_native() for found in defined if isinstance(found, Function)]

    def start(work: Callable[..., object], reply: _native.Reply, *args: object) -> None:
        def run() -> None:
            try:
                reply.succeed(work(*args))
            except BaseException as exception:
                reply.fail(exception)

        code.activate()
        Thread(target=run, daemon=True).start()

    ripples = [
        LoadedRipple(
            found.name,
            found.parent_names(),
            found.reads,
            found.writes,
            found.publish_location(folder),
            partial(start, found.call),
        )
        for found in defined
        if isinstance(found, Ripple)
    ]
    puddles = [
        LoadedPuddle(
            found.target, found.fixed, partial(start, partial(found.call, folder=folder, samples=str(samples)))
        )
        for found in defined
        if isinstance(found, PuddleDefinition) and samples is not None
    ]
    return Loaded(ripples, puddles, functions, files)
