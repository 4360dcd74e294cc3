"""Running metrics, for a builder's `accumulate`.

Each row gets the metric of its group's rows up to and including itself, ordered by the `along` column (NULLs last) and
then by the output's pk. NULL inputs are skipped unless noted.
"""

import operator
from collections.abc import Iterable

from ._arrow import TypeLike
from ._fold import Fold, FoldFunction, S
from ._metric import Acc, call


def count() -> Acc:
    """The number of rows so far."""
    return Acc(call("count"))


def sum(col: str) -> Acc:
    """The sum so far. It is 0 before the first value."""
    return Acc(call("sum", col))


def min(col: str) -> Acc:
    """The least value so far."""
    return Acc(call("min", col))


def max(col: str) -> Acc:
    """The greatest value so far."""
    return Acc(call("max", col))


def first(col: str) -> Acc:
    """The first value that is not NULL."""
    return Acc(call("first", col))


def product(col: str) -> Acc:
    """The product so far, as a `DOUBLE`."""
    return Acc(call("product", col))


def prev(col: str) -> Acc:
    """The value in the previous row, NULL or not."""
    return Acc(call("prev", col))


def lag(col: str, n: int = 1) -> Acc:
    """The value `n` rows earlier, NULL or not. `n` must be at least 1."""
    return Acc(call("lag", col, number=operator.index(n)))


def ema(col: str, alpha: float) -> Acc:
    """The exponential moving average, which gives each new value the weight `alpha`, with `0 < alpha <= 1`."""
    return Acc(call("ema", col, number=float(alpha)))


def tema(col: str, lam: float) -> Acc:
    """As `ema` with `alpha = 1 - exp(-lam * gap)`. The gap is the distance in `along`, in seconds for times."""
    return Acc(call("tema", col, number=float(lam)))


def convolution(col: str, kernel: Iterable[float]) -> Acc:
    """The weighted sum of the last values, the oldest first. It is NULL until the window is full; NULL counts as 0."""
    return Acc(call("convolution", col, number=[float(weight) for weight in kernel]))


def scan(fn: FoldFunction[S], init: S, dtype: TypeLike = "DOUBLE", *, version: int | str = 0) -> Acc:
    """Folds each group's rows, and gives each row the fold's output.

    Args:
        fn: Takes the state and a row as a dict, and returns the next state and the row's output. It must depend on
            nothing else. An edit to it, or to a function or value that it names, recomputes the table.
        init: Each group's first state. States are stored between runs, so they may hold only numbers, text, bytes,
            dates and times, in tuples, lists, dicts, sets and the containers of `collections`.
        dtype: The type of the output.
        version: Change it when something changes that Ripple cannot see, such as a file that `fn` reads.
    """
    return Acc(Fold(fn, init, dtype, version))
