//! Each misuse of a metric is a build error that says what to do instead.

use ripple_engine::{Builder, ErrorKind, How, acc, agg};

use super::{Fixture, accs, aggs};
use crate::support::assert_refused;

fn counted(m: Builder) -> Builder {
    m.aggregate("g", aggs(&["count()"]))
}

fn running(m: Builder, metric: &str) -> Builder {
    m.along("id").accumulate("g", accs(&[metric]))
}

fn reduce() -> ripple_engine::Agg {
    agg::reduce((), |(), _| Ok(Some(true)))
}

#[test]
fn misuse_is_a_build_error_with_advice() {
    type Misuse = (fn(Builder) -> Builder, &'static str);
    let misuses: &[Misuse] = &[
        (|m| m.aggregate((), aggs(&["count()"])), "needs `by`"),
        (|m| m.aggregate("g", aggs(&[])), "at least one metric"),
        (|m| m.aggregate("g", aggs(&["sum(wrd)"])), "did you mean `word`?"),
        (|m| m.aggregate("g", aggs(&["mean(word)"])), "`m0`: `mean` takes numbers, not VARCHAR"),
        (|m| m.aggregate("g", aggs(&["bool_or(id)"])), "takes a boolean"),
        (|m| m.aggregate("g", aggs(&["bit_or(word)"])), "takes an integer"),
        (|m| m.aggregate("g", [("G", agg::count())]), "two columns named `G`"),
        (|m| m.aggregate("g", [("_duckstring_n", agg::count())]), "cannot be named"),
        (|m| m.aggregate("g", [("r", reduce())]), "call `along`"),
        (|m| m.along("id").aggregate("g", [("r", reduce()), ("n", agg::count())]), "the only metric"),
        (|m| counted(counted(m)), "`merge`"),
        (|m| counted(m).filter("m0 > 1"), "`merge`"),
        (|m| counted(m.alias("t")).sql("FROM t"), "`merge`"),
        (|m| m.clone().join(counted(m), "g", How::Inner), "aggregate"),
        (|m| m.accumulate("g", accs(&["count()"])), "call `along`"),
        (|m| m.along("id").accumulate("g", accs(&[])), "at least one metric"),
        (|m| m.along("id").accumulate("g", [("word", acc::count())]), "two columns named `word`"),
        (|m| running(m, "ema(id, 0)"), "above 0 and at most 1"),
        (|m| running(m, "ema(id, 1.5)"), "above 0 and at most 1"),
        (|m| m.along("id").accumulate("g", [("e", acc::ema("id", f64::NAN))]), "above 0 and at most 1"),
        (|m| running(m, "tema(id, -1)"), "a lam above 0"),
        (|m| m.along("word").accumulate("g", accs(&["tema(id, 1)"])), "numbers, dates or times"),
        (|m| running(m, "lag(id, 0)"), "at least 1"),
        (|m| running(m, "convolution(id, [])"), "one or more finite numbers"),
        (|m| running(m, "sum(word)"), "takes numbers"),
    ];
    let fixture = Fixture::new();
    fixture.upsert("SELECT 1 AS id, 1 AS g, 'a' AS word");
    let merged = misuses.iter().map(|(define, advice)| (fixture.run(|m| define(m).merge("out").pk("g")), *advice));
    for (result, advice) in merged.chain([(fixture.run(|m| counted(m).append("out")), "finish with `merge`")]) {
        assert_refused(result, ErrorKind::Build, &[advice]);
    }
}
