"""The metrics that the modules `agg` and `acc` make."""

from . import _native
from ._fold import Fold


class _Metric:
    """A built-in metric as the text that `pond.toml` takes, or a fold."""

    def __init__(self, definition: str | Fold) -> None:
        self._definition = definition

    def __repr__(self) -> str:
        text = self._definition if isinstance(self._definition, str) else repr(self._definition.fn)
        return f"<{type(self).__name__} {text}>"


class Agg(_Metric):
    """A metric over a group, for `aggregate`."""

    def _to_native(self) -> _native.Agg:
        if isinstance(self._definition, str):
            return _native.Agg.parse(self._definition)
        return _native.Agg.fold(self._definition.start, self._definition.type, self._definition.version())


class Acc(_Metric):
    """A running metric, for `accumulate`."""

    def _to_native(self) -> _native.Acc:
        if isinstance(self._definition, str):
            return _native.Acc.parse(self._definition)
        return _native.Acc.fold(self._definition.start, self._definition.type, self._definition.version())


def call(name: str, *texts: str, number: float | list[float] | None = None) -> str:
    """The text of a metric whose arguments are `texts`, each as a quoted string, and then `number`."""
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"`{name}` takes the name of a column, but got {text!r}")
    arguments = ["'" + text.replace("'", "''") + "'" for text in texts]
    return f"{name}({', '.join(arguments if number is None else [*arguments, repr(number)])})"
