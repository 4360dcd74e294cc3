//! The `OVER` clause, and the named windows that it builds on.

use datafusion::logical_expr::{Expr, SortExpr, WindowFrame, WindowFrameUnits as Units};
use sqlparser::ast::{Ident, NamedWindowExpr, WindowSpec, WindowType};

use super::{Binder, Context, frame::ComputedFrame, limits, order::sort_key, respell::exclusion_of, same_name};
use crate::{
    Result,
    dialect::{Value, windows::Exclusion},
    did_you_mean,
    error::invalid,
};

/// A bound `OVER` clause, with the options of the call that uses it.
#[derive(Clone)]
pub(super) struct Over {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    /// The values of the `ORDER BY` that the user wrote.
    pub keys: Vec<Value>,
    pub frame: WindowFrame,
    /// What the frame leaves out.
    pub exclusion: Exclusion,
    /// A frame whose bounds are computed for each row, because DataFusion cannot express them. If it is set, `frame`
    /// and `exclusion` are not used.
    pub computed: Option<ComputedFrame>,
    pub filter: Option<Value>,
    pub distinct: bool,
    pub ignore_nulls: bool,
    /// Whether more sort keys are added after `order`, so that rows that tie always come in the same sequence.
    pub breaks_ties: bool,
    /// Whether an aggregate such as `string_agg` builds its list for only one row of each partition. The result is then
    /// copied to the other rows, which avoids quadratic cost.
    pub lists_once: bool,
}

impl Over {
    /// A window that visits the rows of each partition in `order`, with ties broken.
    pub fn in_order(partition: Vec<Expr>, order: Vec<SortExpr>) -> Self {
        let frame = WindowFrame::new(Some(true));
        Self {
            partition,
            order,
            keys: Vec::new(),
            frame,
            exclusion: Exclusion::Nothing,
            computed: None,
            filter: None,
            distinct: false,
            ignore_nulls: false,
            breaks_ties: true,
            lists_once: false,
        }
    }

    /// A window whose frame is the whole partition, in no order.
    pub fn whole(partition: Vec<Expr>) -> Self {
        Self { frame: WindowFrame::new(None), breaks_ties: false, ..Self::in_order(partition, vec![]) }
    }

    /// Whether DataFusion's own functions can run over its frame.
    pub fn is_native(&self) -> bool {
        self.computed.is_none() && self.exclusion == Exclusion::Nothing
    }

    pub fn is_whole_partition(&self) -> bool {
        self.is_native() && self.frame.start_bound.is_unbounded() && self.frame.end_bound.is_unbounded()
    }

    /// Returns a copy with `breaks_ties` set, if this is a `ROWS` frame that DataFusion can run. In any other frame,
    /// more sort keys could change which rows it holds.
    pub fn with_ties_broken(&self) -> Option<Self> {
        (self.is_native() && self.frame.units == Units::Rows).then(|| Self { breaks_ties: true, ..self.clone() })
    }
}

impl Binder<'_> {
    /// Binds an `OVER` clause.
    pub(super) fn over(&mut self, over: &WindowType, cx: &mut Context) -> Result<Over> {
        let spec = match over {
            WindowType::WindowSpec(spec) => inherit(spec.clone(), cx, 0)?,
            WindowType::NamedWindow(name) => named_window(name, cx, 0)?,
        };
        let exclusion = spec.partition_by.iter().find_map(exclusion_of).unwrap_or(Exclusion::Nothing);
        let partition = self.exprs(spec.partition_by.iter().filter(|key| exclusion_of(key).is_none()), cx)?;
        let partition =
            partition.into_iter().filter(|key| key.as_constant().is_none()).map(|key| key.comparable().expr);
        let mut keys = spec.order_by.iter().map(|key| self.collated(&key.expr, cx)).collect::<Result<Vec<_>>>()?;
        let written = spec.window_frame.unwrap_or_default();
        let frame = self.frame(&written, exclusion, cx)?;
        let native = frame.native(&mut keys)?;
        let order = keys.iter().zip(&spec.order_by).map(|(key, sql)| sort_key(key.clone(), sql.options)).collect();
        let over = Over { breaks_ties: false, keys: keys.clone(), ..Over::in_order(partition.collect(), order) };
        Ok(match native {
            Some(frame) => Over { frame, exclusion, ..over },
            None => Over { computed: Some(self.computed_frame(frame, &keys, &over, cx)?), ..over },
        })
    }
}

/// Resolves a name from the `WINDOW` clause. `depth` detects definitions that form a cycle.
fn named_window(name: &Ident, cx: &Context, depth: usize) -> Result<WindowSpec> {
    let names = || cx.named_windows.iter().map(|window| window.0.value.as_str());
    match names().position(|known| same_name(known, &name.value)).map(|position| &cx.named_windows[position].1) {
        _ if depth > limits::MAX_NESTING => Err(invalid!("the window `{name}` is defined in terms of itself")),
        Some(NamedWindowExpr::NamedWindow(other)) => named_window(other, cx, depth + 1),
        Some(NamedWindowExpr::WindowSpec(spec)) => inherit(spec.clone(), cx, depth + 1),
        None => Err(invalid!("there is no window `{name}`{}", did_you_mean(&name.value, names()))),
    }
}

/// Fills in what `spec` takes from the window that it names.
fn inherit(spec: WindowSpec, cx: &Context, depth: usize) -> Result<WindowSpec> {
    let Some(name) = &spec.window_name else { return Ok(spec) };
    let base = named_window(name, cx, depth)?;
    let has_keys = spec.partition_by.iter().any(|key| exclusion_of(key).is_none());
    Ok(WindowSpec {
        window_name: None,
        partition_by: if has_keys { spec.partition_by } else { [spec.partition_by, base.partition_by].concat() },
        order_by: if spec.order_by.is_empty() { base.order_by } else { spec.order_by },
        window_frame: spec.window_frame.or(base.window_frame),
    })
}
