//! Declaring checks and descriptions in a run.

use ripple_planner::did_you_mean;
use ripple_storage::{manifest::Description, schema::position};

use super::Pond;
use crate::{Check, Error, Result, TableInfo};

impl Pond {
    /// Declares a check. It is evaluated when this run commits, and is stored with the Pond, so that it also guards
    /// each later commit that changes a table that it reads. It replaces a stored check of the same name.
    ///
    /// ```
    /// use ripple_engine::{Check, ErrorKind};
    /// # use ripple_engine::{Catchment, Wait};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # async {
    /// # let catchment = Catchment::open(&folder).await?;
    ///
    /// let shop = catchment.begin("shop").await?;
    /// shop.upsert("product", catchment.query("SELECT 1 AS id, 25 AS price").await?).pk("id").await?;
    /// shop.check(Check::query("no_negative_price", "FROM product WHERE price < 0"))?;
    /// shop.commit().await?;
    ///
    /// let shop = catchment.begin("shop").await?;
    /// shop.upsert("product", catchment.query("SELECT 2 AS id, -1 AS price").await?).await?;
    /// let error = shop.commit().await.unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Check);
    /// assert_eq!(error.failed_checks()[0].first_rows, ["id = 2, price = -1"]);
    /// # Ok::<(), ripple_engine::Error>(()) }.wait().unwrap();
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if its SQL cannot be parsed, this run has declared another check of
    /// that name, or the run has been committed.
    pub fn check(&self, check: Check) -> Result<()> {
        self.with_run(|run| run.declare_check(&self.ripple, check)).unwrap_or_else(|| Err(self.ended()))
    }

    /// Removes the stored check `name`, and says whether there was one.
    ///
    /// # Errors
    /// If the run has been committed.
    pub fn drop_check(&self, name: &str) -> Result<bool> {
        self.with_run(|run| run.txn.edit(|manifest| manifest.remove_check(name))).ok_or_else(|| self.ended())
    }

    /// Says what the Pond's table or view `table` holds, and what each of the named `columns` means. This replaces its
    /// earlier descriptions. [`TableInfo`] gives them back.
    ///
    /// # Errors
    /// [`ErrorKind::Build`](crate::ErrorKind::Build) if there is no such table or column.
    pub async fn describe(
        &self,
        table: &str,
        description: Option<&str>,
        columns: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<()> {
        let table = table.to_owned();
        let text = description.map(str::to_owned);
        let columns: Vec<(String, String)> =
            columns.into_iter().map(|(name, text)| (name.into(), text.into())).collect();
        self.spawn_with_run(move |run, _| {
            let missing =
                || Error::build(format!("cannot describe `{table}`: Pond `{}` has no such table", run.name()));
            let table = run.txn.read(|pond| TableInfo::find(pond, &table))?.ok_or_else(missing)?;
            let columns = columns.into_iter().map(|(column, text)| Ok((stored_column(&table, &column)?, text)));
            let description = Description { text, columns: columns.collect::<Result<_>>()? };
            run.txn.edit(|manifest| match description == Description::default() {
                true => manifest.descriptions.remove(&table.name),
                false => manifest.descriptions.insert(table.name, description),
            });
            Ok(())
        })
        .await
    }
}

/// The name of `column` as `table` spells it.
fn stored_column(table: &TableInfo, column: &str) -> Result<String> {
    let found = position(&table.schema, column).map(|at| table.schema.field(at).name().clone());
    found.ok_or_else(|| {
        let nearest = did_you_mean(column, table.schema.fields().iter().map(|field| field.name().as_str()));
        Error::build(format!("cannot describe the column `{column}`: `{}` has no such column{nearest}", table.name))
    })
}
