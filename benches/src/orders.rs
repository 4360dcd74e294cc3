//! Synthetic order lines with their products and customers, and the pipelines over them.

use std::{ops::Range, sync::Arc};

use ripple_engine::{
    Begin, Builder, Catchment, How, Merge, Pond, Rows, TableReport, Wait, acc, agg,
    arrow::array::{
        ArrayRef, Decimal128Array, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
    },
};

use crate::harness::Result;

/// A pipeline: its name, and its builder with the output's pk.
pub type Workload = (&'static str, fn(&Pond) -> (Builder, &'static str));

/// The select list of the join of lines and products.
const PRICED: &str = "order_id, product_id, quantity, category, round(quantity * unit_price, 2) AS revenue";

/// Order lines joined to their products.
fn joined(pond: &Pond) -> Builder {
    pond.trickle("shop.line").join(pond.trickle("shop.product"), "product_id", How::Inner)
}

/// The simplest workload, which several benchmarks use.
pub const ENRICH: Workload = ("enrich", |pond| (joined(pond).select(PRICED), "order_id"));

/// The workloads that `docs/performance.md` describes.
pub const WORKLOADS: [Workload; 5] = [
    ENRICH,
    ("outer", |pond| {
        let joined = joined(pond).join(pond.trickle("shop.customer"), "customer_id", How::Left);
        (joined.select(format!("{PRICED}, region")), "order_id")
    }),
    ("rollup", |pond| {
        let spread = agg::stddev("revenue", agg::Of::Sample);
        let metrics = [
            ("lines", agg::count()),
            ("total", agg::sum("revenue")),
            ("spread", spread),
            ("largest", agg::max("quantity")),
        ];
        (joined(pond).select(PRICED).aggregate("product_id", metrics), "product_id")
    }),
    ("running", |pond| {
        let lines = pond.trickle("shop.line").select("order_id, customer_id, quantity, ordered_at");
        (lines.along("ordered_at").accumulate("customer_id", [("units", acc::sum("quantity"))]), "order_id")
    }),
    // A text key on which a tenth of all lines fall on one value, and rows of over 100 bytes.
    ("skewed text", |pond| {
        let joined = pond.trickle("shop.line").join(pond.trickle("shop.campaign"), "campaign", How::Inner);
        (joined.select("order_id, campaign, quantity, note, slogan"), "order_id")
    }),
];

/// Runs `workload` in a Pond of its own, whose name ends in `variant`. It follows a change of any size.
pub fn refresh(
    catchment: &Catchment,
    workload: Workload,
    variant: &str,
    options: fn(Merge) -> Merge,
) -> Result<TableReport> {
    refresh_in(begin(catchment, workload, variant).thresholds(false), workload, options)
}

/// A run of the Pond for `workload` whose name ends in `variant`.
pub fn begin(catchment: &Catchment, workload: Workload, variant: &str) -> Begin {
    catchment.begin(workload.0.replace(' ', "_") + variant).sources("shop")
}

/// Does `run`, with `workload` as its only output.
pub fn refresh_in(run: Begin, workload: Workload, options: fn(Merge) -> Merge) -> Result<TableReport> {
    let pond = run.wait()?;
    let (builder, pk) = workload.1(&pond);
    options(builder.merge("result").pk(pk)).wait()?;
    Ok(pond.commit().wait()?.tables.remove(0))
}

/// The result of `workload`, computed by DataFusion.
pub fn recompute(catchment: &Catchment, workload: Workload) -> Result<Rows> {
    Ok(workload.1(&catchment.begin("scratch").wait()?).0.rows().wait()?)
}

/// A number that depends on every bit of its inputs (SplitMix64's finaliser).
pub fn mix(id: u64, salt: u64) -> u64 {
    let mut x = id.wrapping_add(salt.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    x ^ (x >> 31)
}

/// The source Pond `shop`, which the benchmarks load and then change.
pub struct Shop {
    catchment: Catchment,
    sizes: Sizes,
    /// The ids that lines may have.
    ids: Range<u64>,
    version: u64,
}

/// The number of rows in each table that the lines refer to.
#[derive(Clone, Copy)]
struct Sizes {
    products: u64,
    customers: u64,
    campaigns: u64,
}

impl Shop {
    /// Loads `lines` order lines, a product for every 100, and a customer for every 20.
    pub fn load(catchment: &Catchment, lines: u64) -> Result<Self> {
        let sizes =
            Sizes { products: lines.div_ceil(100), customers: lines.div_ceil(20), campaigns: lines.div_ceil(1000) };
        let pond = catchment.begin("shop").wait()?;
        pond.merge_table("line", rows(0..lines, move |ids| order_lines(ids, sizes, 0))).pk("order_id").wait()?;
        pond.merge_table("product", rows(0..sizes.products, |ids| products(ids, 0))).pk("product_id").wait()?;
        pond.merge_table("customer", rows(0..sizes.customers, customers)).pk("customer_id").wait()?;
        pond.merge_table("campaign", rows(0..sizes.campaigns, campaigns)).pk("campaign").wait()?;
        pond.commit().wait()?;
        Ok(Self { catchment: catchment.clone(), sizes, ids: 0..lines, version: 0 })
    }

    /// Makes later changes through `catchment`, which must have the same files.
    pub fn move_to(&mut self, catchment: Catchment) {
        self.catchment = catchment;
    }

    /// Touches about `touched` lines, scattered over the table: half new, 30% updated and 20% deleted. It also gives
    /// a new price to `repriced` products, which have about 100 lines each.
    pub fn change(&mut self, touched: u64, repriced: u64) -> Result<()> {
        let deletes = self.scattered(touched / 5, self.ids.clone(), 1);
        self.write(touched.div_ceil(2), touched * 3 / 10, deletes, repriced)
    }

    /// As [`change`](Self::change), but the table keeps its size: it deletes as many of the oldest lines as it adds.
    pub fn roll(&mut self, touched: u64, repriced: u64) -> Result<()> {
        let new = touched / 3;
        let oldest = self.ids.start;
        self.ids.start += new;
        self.write(new, touched - 2 * new, (oldest..oldest + new).collect(), repriced)
    }

    /// Commits one change to the lines and the products.
    fn write(&mut self, new: u64, updated: u64, deletes: Vec<u64>, repriced: u64) -> Result<()> {
        let upserts = self.scattered(updated, self.ids.clone(), 0).into_iter().chain(self.ids.end..self.ids.end + new);
        let repriced = self.scattered(repriced, 0..self.sizes.products, 2).into_iter();
        self.ids.end += new;
        self.version += 1;
        let pond = self.catchment.begin("shop").wait()?;
        let sizes = self.sizes;
        let version = self.version;
        pond.delete("line", rows(deletes.into_iter(), |ids| vec![("order_id", ints(ids, |id| id))])).wait()?;
        pond.upsert("line", rows(upserts, move |ids| order_lines(ids, sizes, version))).wait()?;
        pond.upsert("product", rows(repriced, move |ids| products(ids, version))).wait()?;
        Ok(pond.commit().wait().map(drop)?)
    }

    /// Up to `count` distinct pseudo-random ids from `among`.
    fn scattered(&self, count: u64, among: Range<u64>, salt: u64) -> Vec<u64> {
        let id = |n: u64| among.start + mix(n, 1000 + 4 * self.version + salt) % (among.end - among.start);
        let mut ids: Vec<u64> = (0..count).map(id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

pub type NamedColumns = Vec<(&'static str, ArrayRef)>;

/// One row for each of `ids`, made in batches as they are pulled.
pub fn rows(
    mut ids: impl Iterator<Item = u64> + Send + 'static,
    columns: impl Fn(&[u64]) -> NamedColumns + Send + 'static,
) -> Rows {
    let batch =
        move |ids: &[u64]| RecordBatch::try_from_iter(columns(ids)).expect("every column has a row for each id");
    let schema = batch(&[]).schema();
    let chunks =
        std::iter::from_fn(move || Some(ids.by_ref().take(8192).collect::<Vec<_>>()).filter(|ids| !ids.is_empty()));
    Rows::from_iter(schema, chunks.map(move |ids| Ok(batch(&ids))))
}

/// A BIGINT column with `value(id)` for each of `ids`.
pub fn ints(ids: &[u64], value: impl Fn(u64) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(ids.iter().map(|id| value(*id) as i64)))
}

/// A text column with `value(id)` for each of `ids`.
pub fn texts(ids: &[u64], value: impl Fn(u64) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(ids.iter().map(|id| value(*id))))
}

fn campaign_name(number: u64) -> String {
    format!("https://shop.example/campaign/{:012x}", mix(number, 9) >> 16)
}

/// The order lines with these `ids`. Their quantities differ in each `version`.
fn order_lines(ids: &[u64], sizes: Sizes, version: u64) -> NamedColumns {
    let quantities = ids.iter().map(|id| 1 + (mix(*id, 100 + version) % 1000) as i32);
    let times = ids.iter().map(|id| (1_767_225_600 + *id as i64) * 1_000_000);
    let campaign = |id: u64| if mix(id, 7).is_multiple_of(10) { 0 } else { mix(id, 8) % sizes.campaigns };
    vec![
        ("order_id", ints(ids, |id| id)),
        ("product_id", ints(ids, |id| mix(id, 1) % sizes.products)),
        // A tenth of the lines have no customer.
        ("customer_id", ints(ids, |id| mix(id, 2) % (sizes.customers * 10 / 9))),
        ("quantity", Arc::new(Int32Array::from_iter_values(quantities))),
        ("ordered_at", Arc::new(TimestampMicrosecondArray::from_iter_values(times))),
        ("campaign", texts(ids, |id| campaign_name(campaign(id)))),
        ("note", texts(ids, |id| format!("leave it with the neighbour at number {}", mix(id, 10) % 300))),
    ]
}

/// The products with these `ids`. Their prices differ in each `version`.
fn products(ids: &[u64], version: u64) -> NamedColumns {
    let cents =
        Decimal128Array::from_iter_values(ids.iter().map(|id| i128::from(1 + mix(*id, 100 + version) % 99_999)));
    vec![
        ("product_id", ints(ids, |id| id)),
        ("category", texts(ids, |id| format!("category {}", mix(id, 4) % 50))),
        ("unit_price", Arc::new(cents.with_data_type(ripple_engine::arrow::datatypes::DataType::Decimal128(10, 2)))),
    ]
}

fn customers(ids: &[u64]) -> NamedColumns {
    vec![("customer_id", ints(ids, |id| id)), ("region", texts(ids, |id| format!("region {}", mix(id, 6) % 200)))]
}

fn campaigns(ids: &[u64]) -> NamedColumns {
    vec![
        ("campaign", texts(ids, campaign_name)),
        ("slogan", texts(ids, |id| format!("the best offer of week {}", id % 52))),
    ]
}
