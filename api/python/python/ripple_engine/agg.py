"""Metrics over a group, for a builder's `aggregate`.

NULL inputs are skipped, and a metric of two columns uses only the rows that have both. If no row is left, the result is
NULL. No result depends on the order in which rows arrived.
"""

from typing import Literal

from ._arrow import TypeLike
from ._fold import Fold, FoldFunction, S
from ._metric import Agg, call


def count() -> Agg:
    """The number of rows."""
    return Agg(call("count"))


def sum(col: str) -> Agg:
    """The sum: an exact `DECIMAL` for integers and decimals, and a correctly rounded `DOUBLE` for floats."""
    return Agg(call("sum", col))


def mean(col: str) -> Agg:
    """The arithmetic mean."""
    return Agg(call("mean", col))


def product(col: str) -> Agg:
    """The product, as a `DOUBLE`."""
    return Agg(call("product", col))


def min(col: str) -> Agg:
    """The least value."""
    return Agg(call("min", col))


def max(col: str) -> Agg:
    """The greatest value. NaN is greater than every number."""
    return Agg(call("max", col))


def argmin(arg: str, by: str) -> Agg:
    """`arg` in the row with the least `by`. Ties go to the smallest `arg`."""
    return Agg(call("argmin", arg, by))


def argmax(arg: str, by: str) -> Agg:
    """`arg` in the row with the greatest `by`. Ties go to the smallest `arg`."""
    return Agg(call("argmax", arg, by))


def var(col: str, how: Literal["sample", "pop"] = "sample") -> Agg:
    """The variance of a sample, or of a whole population."""
    return Agg(call("var", col, how))


def stddev(col: str, how: Literal["sample", "pop"] = "sample") -> Agg:
    """The standard deviation of a sample, or of a whole population."""
    return Agg(call("stddev", col, how))


def covariance(x: str, y: str, how: Literal["sample", "pop"] = "sample") -> Agg:
    """The covariance of a sample, or of a whole population."""
    return Agg(call("covariance", x, y, how))


def pearson_correlation(x: str, y: str) -> Agg:
    """Pearson's correlation coefficient. It is NULL if all values of either column are equal."""
    return Agg(call("pearson_correlation", x, y))


def ols_slope(x: str, y: str) -> Agg:
    """The slope of the least-squares fit of `y` on `x`. It is NULL if all values of `x` are equal."""
    return Agg(call("ols_slope", x, y))


def ols_intercept(x: str, y: str) -> Agg:
    """The intercept of the least-squares fit of `y` on `x`. It is NULL if all values of `x` are equal."""
    return Agg(call("ols_intercept", x, y))


def weight_total(w: str) -> Agg:
    """The sum of the weights."""
    return Agg(call("weight_total", w))


def weighted_sum(x: str, w: str) -> Agg:
    """The sum of `x * w`."""
    return Agg(call("weighted_sum", x, w))


def weighted_average(x: str, w: str) -> Agg:
    """The mean of `x` weighted by `w`. It is NULL if the weights sum to 0."""
    return Agg(call("weighted_average", x, w))


def bool_and(col: str) -> Agg:
    """Whether every value is true."""
    return Agg(call("bool_and", col))


def bool_or(col: str) -> Agg:
    """Whether any value is true."""
    return Agg(call("bool_or", col))


def bit_and(col: str) -> Agg:
    """The bits that are set in every value."""
    return Agg(call("bit_and", col))


def bit_or(col: str) -> Agg:
    """The bits that are set in any value."""
    return Agg(call("bit_or", col))


def reduce(
    fn: FoldFunction[S], init: S, *, inverse: object = None, dtype: TypeLike = "DOUBLE", version: int | str = 0
) -> Agg:
    """Folds each group's rows in `along` order. The output for the last row is the result.

    It must be the only metric of its `aggregate`. A group that changes is folded again from its first row.

    Args:
        fn: Takes the state and a row as a dict, and returns the next state and an output. It must depend on nothing
            else. An edit to it, or to a function or value that it names, recomputes the table.
        init: Each group's first state.
        inverse: Not used. Duckstring accepts it too.
        dtype: The type of the output.
        version: Change it when something changes that Ripple cannot see, such as a file that `fn` reads.
    """
    return Agg(Fold(fn, init, dtype, version))
