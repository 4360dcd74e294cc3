//! What decides a plan's values besides the plan itself: this release's code, and the data built into its libraries.
//!
//! An output is rebuilt when this differs from its last run. Otherwise it would keep rows that are no longer right, and
//! later runs would try to retract rows that were never written.

use std::{collections::HashSet, sync::LazyLock};

use datafusion::{
    common::tree_node::TreeNodeRecursion,
    logical_expr::{Expr, LogicalPlan},
};

use crate::{
    Result,
    dialect::{BuiltInData, Kernel},
    fingerprint::Fingerprint,
    logical::for_each_part,
};

/// Raise this in every release that changes the result of any query, whether through a function, a cast, an operator or
/// a rewrite.
const VALUES_REVISION: u32 = 1;

/// The fingerprint of everything outside `plan` that decides its values. `has_frame` says whether it has a `frame`
/// step.
pub(crate) fn fingerprint(plan: &LogicalPlan, has_frame: bool) -> Result<String> {
    let mut fingerprint = Fingerprint::default();
    fingerprint.add("revision", [VALUES_REVISION.to_string()]);
    fingerprint.add("maths", [&*MATHS_SAMPLE]);
    // A `frame` step calls DataFusion's functions in place of ours.
    fingerprint.add("datafusion", has_frame.then_some(datafusion::DATAFUSION_VERSION));
    // Only the data that the plan reads is counted, so that an update to other data does not rebuild its output.
    let read = data_read(plan)?;
    for data in [BuiltInData::ZoneRules, BuiltInData::Unicode] {
        // DataFusion's text functions, which a `frame` step calls, do not declare what they read.
        let is_used = read.contains(&data) || has_frame && data == BuiltInData::Unicode;
        fingerprint.add("data", is_used.then(|| data.version()));
    }
    Ok(fingerprint.finish())
}

/// The built-in data that `plan` reads. A call on constants is computed when it is bound, so its value is in the plan.
fn data_read(plan: &LogicalPlan) -> Result<HashSet<BuiltInData>> {
    let mut read = HashSet::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            add_data_read(expr, &mut read);
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(read)
}

/// Adds to `read` the data that `expr` reads, including inside its lambdas.
fn add_data_read(expr: &Expr, read: &mut HashSet<BuiltInData>) {
    for_each_part(expr, |part| {
        if let Expr::ScalarFunction(call) = part
            && let Some(kernel) = Kernel::of(call)
        {
            read.extend(kernel.data());
            kernel.body().into_iter().for_each(|body| add_data_read(body, read));
        }
    });
}

/// A checksum of many results of `libm`, which takes the place of its version. The crate does not expose that, and a
/// program that links Ripple may choose another one. A version that rounds differently is very unlikely to give the
/// same checksum.
static MATHS_SAMPLE: LazyLock<String> = LazyLock::new(|| {
    use libm::{acos, acosh, asin, asinh, atan, atanh, cbrt, cos, cosh, exp, lgamma, log, log2, log10, sin, sinh, tan};
    let functions: [fn(f64) -> f64; 21] = [
        acos,
        asin,
        asinh,
        atan,
        atanh,
        cbrt,
        cos,
        cosh,
        exp,
        lgamma,
        log,
        log2,
        log10,
        sin,
        sinh,
        tan,
        libm::tanh,
        libm::tgamma,
        |x| acosh(1.0 + x),
        |x| libm::atan2(x, 0.3),
        |x| libm::pow(x, 1.7),
    ];
    let inputs = (1..64).map(|step| f64::from(step) / 67.0);
    let results = inputs.flat_map(|x| functions.map(|function| function(x).to_bits()));
    results.fold(0, |sum: u64, bits| sum.rotate_left(1).wrapping_add(bits)).to_string()
});

#[cfg(test)]
mod tests {
    use super::{BuiltInData::*, *};
    use crate::tests::{Tables, query};

    #[test]
    fn a_plan_depends_on_the_data_that_its_functions_read() {
        let tables = Tables::default().with("t", "SELECT 'a' AS s, TIMESTAMP '2026-01-01' AS ts");
        for (expr, wanted) in [
            ("length(s) + year(ts)", None),
            ("strftime(ts, '%Y')", None),
            ("upper(s)", Some(Unicode)),
            ("s ILIKE 'a%'", Some(Unicode)),
            ("regexp_matches(s, '(?i)a')", Some(Unicode)),
            ("list_transform([s], lambda x: try(lower(x)))", Some(Unicode)),
            ("ts AT TIME ZONE 'Europe/Zurich'", Some(ZoneRules)),
            ("[s]::TIMESTAMPTZ[]", Some(ZoneRules)),
            ("strptime(s, '%Y %Z')", Some(ZoneRules)),
        ] {
            let plan = tables.read(&query(&format!("SELECT {expr} AS v FROM t"))).unwrap();
            assert_eq!(data_read(&plan.logical).unwrap(), HashSet::from_iter(wanted), "{expr}");
        }
    }
}
