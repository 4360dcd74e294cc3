//! The library's `cluster` option. `acceptance/cluster.py` has the tests with real processes.

use ripple_engine::{Catchment, Wait};

#[cfg(not(feature = "cluster"))]
#[test]
fn without_the_feature_the_option_says_how_to_get_it() {
    let folder = tempfile::tempdir().unwrap();
    let error = Catchment::options().cluster("http://127.0.0.1:1").open(&folder).wait().unwrap_err();
    assert!(error.to_string().contains("--features cluster"), "{error}");
}

#[cfg(feature = "cluster")]
mod with_servers {
    use std::sync::{Arc, mpsc};

    use ripple_engine::{
        ErrorKind, Function, How, Placement, Pond, Report, Result, Strategy, acc, agg,
        arrow::{array::ArrayRef, datatypes::DataType::Int64},
        internal::{Executor, Scheduler},
        object_store::memory::InMemory,
    };

    use super::*;
    use crate::support::Lake;

    /// A scheduler and an executor, which stop when this is dropped.
    struct Servers {
        url: String,
        _runtime: tokio::runtime::Runtime,
    }

    fn servers() -> Servers {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let bind = "127.0.0.1:0".parse().unwrap();
        let (sender, news) = mpsc::channel();
        let log = Arc::new(move |line: &str| drop(sender.send(line.to_owned())));
        runtime.spawn(Scheduler { bind, executor_timeout: std::time::Duration::from_secs(60), log }.serve());
        let url = news.recv().unwrap().rsplit(' ').next().unwrap().to_owned();
        let scheduler = url.clone();
        let options = Catchment::options().threads(2);
        runtime.spawn(Executor { scheduler, bind, advertise: None, options, log: Arc::new(|_| {}) }.serve());
        Servers { url, _runtime: runtime }
    }

    fn lake(servers: &Servers) -> Lake {
        let lake = Lake::with(Catchment::options().cluster(&servers.url));
        lake.merge("t", "id", "SELECT range AS id, range % 7 AS g, range * 3 % 50 AS v FROM range(50)");
        lake
    }

    /// Why `table` was built here, or `None` if it was built on the cluster.
    #[track_caller]
    fn local_reason(report: &Report, table: &str) -> Option<String> {
        match report.table(table).unwrap().placement.clone().unwrap() {
            Placement::Local { why, .. } => Some(why),
            _ => None,
        }
    }

    #[test]
    fn what_cannot_be_sent_runs_locally_and_says_why() {
        let servers = servers();
        let lake = lake(&servers);
        let ripples = async |pond: &Pond| -> Result<_> {
            let t = || pond.trickle("src.t");
            let last = agg::reduce(0i64, |_, row| row.get::<i64>("v"));
            t().along("id").aggregate("g", [("last", last)]).merge("fold").await?;
            t().frame(|rows| rows.distinct()).merge("frame").pk("id").await?;
            pond.query("SELECT id, now() AS at FROM src.t").merge("clock").await?;
            let counting = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 3) FROM r";
            pond.query(counting).merge("recursion").await?;
            t().aggregate("g", [("odd\")", agg::sum("v").version(2))]).merge("sum").await?;
            t().along("id").accumulate("g", [("e", acc::ema("v", 0.1 + 0.2))]).merge("ema").pk("id").await
        };
        let report = lake.run("out", ripples);
        for (table, why) in
            [("fold", "`last` is a Rust fold"), ("frame", "frame"), ("clock", "now"), ("recursion", "ecurs")]
        {
            assert!(local_reason(&report, table).is_some_and(|said| said.contains(why)), "{report:?}");
        }
        assert_eq!((local_reason(&report, "sum"), local_reason(&report, "ema")), (None, None));
        assert_eq!(lake.read("SELECT last FROM out.fold WHERE g = 0"), ["47"]);

        let same = Function::new("same", [Int64], Int64, |args: &[ArrayRef]| Ok(args[0].clone())).unwrap();
        let with_function = Lake::over(lake.catchment.clone().with_function(same));
        let report = with_function.run("other", async |pond| {
            pond.query("SELECT same(id) AS id FROM src.t").merge("function").await?;
            pond.query("PIVOT src.t ON g USING sum(id)").merge("pivot").await
        });
        assert!(local_reason(&report, "function").unwrap().contains("`same`"));
        assert!(local_reason(&report, "pivot").unwrap().contains("PIVOT"));

        let options = Catchment::options().cluster(&servers.url).cache_limit(0);
        let private = Lake::over(options.open_object_store(Arc::new(InMemory::new()), "root").wait().unwrap());
        let report = private.run("out", async |pond| pond.query("SELECT 1 AS one").merge("t").await);
        assert!(local_reason(&report, "t").unwrap().contains("object store"));
    }

    #[test]
    fn state_from_the_cluster_serves_shared_indexes_self_joins_and_rebuilds() {
        let servers = servers();
        let lake = lake(&servers);
        let ripples = async |pond: &Pond| -> Result<_> {
            let queries = [
                "FROM src.t a JOIN src.t b ON a.v = b.id SELECT a.id AS x, a.v AS y, b.id AS z, b.v AS w",
                "WITH s AS (SELECT g, sum(v) AS v FROM src.t GROUP BY g) FROM s a JOIN s b USING (g) SELECT g, a.v + b.v AS v \
                 UNION ALL FROM s UNION ALL SELECT -1, count(*) FROM src.t WHERE v < 0 UNION ALL VALUES (-2, 0)",
                "SELECT id, rank() OVER (PARTITION BY (g - 3) * 0.0::DOUBLE ORDER BY v) AS r FROM src.t ORDER BY id LIMIT 40",
                "SELECT id FROM src.t WHERE v > (SELECT avg(v) FROM src.t)",
                "SELECT a.id AS x, b.id AS y FROM src.t a JOIN src.t b ON a.g = b.g AND a.v BETWEEN b.v AND b.v + 20",
                "SELECT a.id AS x, b.id AS y FROM src.t a ASOF LEFT JOIN src.t b ON a.g = b.g AND a.v > b.v",
                "SELECT id, lag(v) OVER w AS before, sum(v) OVER w AS so_far, sum(v) OVER (w ROWS BETWEEN 1 FOLLOWING \
                 AND UNBOUNDED FOLLOWING) AS to_come FROM src.t WINDOW w AS (PARTITION BY g ORDER BY id)",
                "SELECT g, median(v) AS middle, mode(v // 100) AS usual, last(v ORDER BY id) AS latest FROM src.t GROUP BY g",
            ];
            for (number, sql) in queries.into_iter().enumerate() {
                pond.query(sql).merge(format!("q{number}")).await?;
            }
            let chained = pond.trickle("src.t").merge("copy").pk("v").await?;
            chained.join(pond.trickle("src.t"), "id", How::Semi).merge("chained").pk("id").await
        };
        let all_on_cluster =
            |report: &Report| report.tables.iter().all(|table| local_reason(report, &table.table).is_none());
        assert!(all_on_cluster(&lake.run("out", ripples)));
        lake.assert_verified("out", ripples);

        for (round, rebuild) in [false, true, false].into_iter().enumerate() {
            lake.delete("t", &format!("SELECT {} AS id", 3 * round + 3));
            let pond = lake.catchment.begin("out").ivm(!rebuild).wait().unwrap();
            ripples(&pond).wait().unwrap();
            let report = pond.commit().wait().unwrap();
            let is_local = |table: &ripple_engine::TableReport| {
                (table.strategy, &table.placement) == (Strategy::Incremental, &None)
            };
            assert!(if rebuild { all_on_cluster(&report) } else { report.tables.iter().all(is_local) }, "{report:?}");
            assert_eq!(report.table("copy").map(|table| (table.added, table.removed)), Some((0, 1)));
            lake.assert_verified("out", ripples);
        }
    }

    #[test]
    fn a_repeated_pk_is_refused_and_leaves_no_file() {
        let servers = servers();
        let lake = lake(&servers);
        let error = lake.try_run("out", async |pond| pond.trickle("src.t").merge("t").pk("g").await).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Delta, "{error}");
        for folder in ["state", "data/t"] {
            assert_eq!(lake.root().join("ponds/out").join(folder).read_dir().unwrap().count(), 0, "{folder}");
        }
    }
}
