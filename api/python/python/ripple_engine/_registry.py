"""Collects what a Pond's decorators define while its modules are imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_defined: ContextVar[list[object] | None] = ContextVar("defined", default=None)


def add(definition: object) -> None:
    """Records a Ripple, Puddle or function. Outside the import of a Pond, as in a notebook, it does nothing."""
    defined = _defined.get()
    if defined is not None:
        defined.append(definition)


@contextmanager
def collecting() -> Iterator[list[object]]:
    """Gives a list that receives the definitions made inside the block."""
    defined: list[object] = []
    token = _defined.set(defined)
    try:
        yield defined
    finally:
        _defined.reset(token)
