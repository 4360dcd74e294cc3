//! Finds all that keeps a Pond from following its tables, before anything is changed on the server.
//!
//! That order matters: once a table with no usable key is in a publication, its owner's updates fail.

use ripple_engine::{Error, ErrorKind, Result, internal::join_errors};

use super::{Described, Publication, Server};

const OLDEST_VERSION: u32 = 140_000;

/// What a run is about to ask of the server.
pub struct Requirements<'a> {
    pub server: &'a Server,
    pub tables: &'a [Described],
    pub publication: Option<&'a Publication>,
    /// The SQL that the run would send to make or change the publication.
    pub publication_sql: Option<&'a str>,
    /// How many more slots than now it would use at once.
    pub new_slots: u32,
}

impl Requirements<'_> {
    /// Fails with every problem, each with the SQL that mends it.
    pub fn check(&self) -> Result<()> {
        let of_tables = self.tables.iter().flat_map(|table| problems_of_table(table, self.server));
        let mut problems: Vec<_> = self.problems_of_server().into_iter().chain(of_tables).collect();
        problems.extend(self.problem_of_publication());
        problems.dedup();
        join_errors(problems.into_iter().map(|problem| Error::new(ErrorKind::Input, problem))).map_or(Ok(()), Err)
    }

    fn problems_of_server(&self) -> Vec<String> {
        let Server { version, wal_level, user, max_slots, used_slots, .. } = self.server;
        let mut problems = Vec::new();
        if *version < OLDEST_VERSION {
            problems.push(format!("the server is PostgreSQL {}, and Ripple needs 14 or later", version / 10_000));
        }
        if self.server.timeline.is_none() {
            problems.push("the server is a standby; set PGHOST to the primary".into());
        }
        if wal_level != "logical" {
            let problem = format!("the server's wal_level is `{wal_level}`, and it must be `logical`");
            problems.push(after_restart(&problem, "ALTER SYSTEM SET wal_level = logical;"));
        }
        if !self.server.may_replicate {
            problems
                .push(mend(&format!("the user {user} may not replicate"), &format!("ALTER ROLE {user} REPLICATION;")));
        }
        if used_slots + self.new_slots > *max_slots {
            let problem = format!(
                "{used_slots} of the server's {max_slots} replication slots are taken, and a copy needs two for a moment"
            );
            problems.push(after_restart(
                &problem,
                &format!("ALTER SYSTEM SET max_replication_slots = {};", used_slots + 10),
            ));
        }
        problems
    }

    /// A user who may not change the publication can still use one that an administrator has made.
    fn problem_of_publication(&self) -> Option<String> {
        let sql = self.publication_sql?;
        let Server { user, database, may_create, .. } = self.server;
        let creates = self.publication.is_none_or(|found| !found.has_our_options());
        let mut needs: Vec<_> = (self.tables.iter().filter(|table| !table.is_owned))
            .map(|Described { name, owner, .. }| format!("own {name}, as {owner} does"))
            .collect();
        if creates && !may_create {
            needs.push(format!("have the privilege (GRANT CREATE ON DATABASE {database} TO {user};)"));
        }
        if self.publication.is_some_and(|found| !found.is_owned) {
            needs.push("own the publication".into());
        }
        let problem = format!("to publish the tables, the user {user} would have to {}", needs.join(", and "));
        (!needs.is_empty()).then(|| mend(&problem, sql))
    }
}

fn problems_of_table(table: &Described, server: &Server) -> Vec<String> {
    let Described { name, schema, shape, .. } = table;
    let user = &server.user;
    if !matches!(table.kind, 'r' | 'p') {
        return vec![format!("{name} is a view or another relation that has no log; follow the tables behind it")];
    }
    if !table.is_partitioned() && table.leaves.len() > 1 {
        return vec![format!(
            "other tables inherit from {name}, so its key is not unique; follow each of those instead"
        )];
    }
    let mut problems = Vec::new();
    if !table.may_use_schema {
        let problem = format!("the user {user} may not use the schema {schema}");
        problems.push(mend(&problem, &format!("GRANT USAGE ON SCHEMA {schema} TO {user};")));
    }
    if !table.may_select {
        problems
            .push(mend(&format!("the user {user} may not read {name}"), &format!("GRANT SELECT ON {name} TO {user};")));
    }
    if table.hides_rows {
        let problem = format!("row security hides rows of {name} from the user {user}");
        problems.push(mend(&problem, &format!("ALTER ROLE {user} BYPASSRLS;")));
    }
    let by_index = format!("ALTER TABLE {name} REPLICA IDENTITY USING INDEX a_unique_index;");
    if shape.key.is_empty() {
        let sql = format!("ALTER TABLE {name} ADD PRIMARY KEY (its_key_columns);\n    -- or: {by_index}");
        problems.push(mend(&format!("{name} has no primary key"), &sql));
    } else if table.has_deferrable_key {
        problems.push(mend(
            &format!("the primary key of {name} is DEFERRABLE, so two rows can share it for a while"),
            &by_index,
        ));
    } else if let Some(column) = shape.key.iter().find(|column| table.generated.contains(column)) {
        problems.push(mend(
            &format!("the key of {name} has the generated column `{column}`, which is not in the log"),
            &by_index,
        ));
    } else {
        problems.extend(problems_of_leaves(table, server));
    }
    problems
}

fn problems_of_leaves<'a>(table: &'a Described, server: &'a Server) -> impl Iterator<Item = String> + 'a {
    table.leaves.iter().filter_map(|leaf| {
        let name = &leaf.name;
        let by_key = format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT;");
        if leaf.is_foreign {
            Some(format!(
                "the partition {name} is a foreign table, which has no log; follow the other partitions instead"
            ))
        } else if !leaf.is_logged {
            Some(mend(&format!("{name} is not logged"), &format!("ALTER TABLE {name} SET LOGGED;")))
        } else if !leaf.is_full && table.shape.key.iter().any(|column| !leaf.identity.contains(column)) {
            Some(mend(&format!("the replica identity of {name} lacks the key"), &by_key))
        } else if leaf.is_full && server.version >= 180_000 && !table.generated.is_empty() {
            Some(mend(
                &format!(
                    "{name} has REPLICA IDENTITY FULL and a virtual column, so publishing it would stop its updates"
                ),
                &by_key,
            ))
        } else {
            None
        }
    })
}

fn mend(problem: &str, sql: &str) -> String {
    format!("{problem}\nhelp: as an administrator, run\n    {sql}")
}

fn after_restart(problem: &str, sql: &str) -> String {
    format!("{problem}\nhelp: as an administrator, run this and then restart the server\n    {sql}")
}
