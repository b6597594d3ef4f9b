//! One round: takes a snapshot, reads the log up to it, and brings the target to that state.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::{Error, Table, TableName, Touched, Watched};
use veilflow_planner::{Depth, Goal, OnSchemaChange, Plan, Purpose, Replica, Treatment};

use super::check::refuse;
use super::control::EventKind;
use super::fault::in_one;
use super::state::{Known, Schema};
use super::{Replicator, rows};
use crate::{Job, RunError, plans};

fn digest(value: serde_json::Value) -> String {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..16].into()
}

/// A table of the plan that the target is to have.
struct Followed {
    /// In the plan, and in the state.
    index: usize,
    known: usize,
    made: (TableName, String),
}

impl Replicator<'_> {
    /// Returns whether the target has come to the snapshot. If not, another round is to follow at once.
    pub(super) async fn round(&mut self) -> Result<bool, RunError> {
        self.log.prepare().await?;
        let tables = &self.state.schema.tables;
        let mut options = self.options.clone();
        let may_load = tables.is_empty()
            || tables.iter().any(|table| table.is_checked && !table.is_loaded && table.suspended.is_none());
        if self.log.parallel_snapshot_stops_writers() && !may_load {
            options.threads = 1;
        }
        let opened = plans::open(self.flow.clone(), Purpose::Copy, &options).await?;
        let Some(source) = opened.source().cloned() else { return Ok(opened.resolve(None).await.map(|_| false)?) };
        if let Some(source) = source.replica_source() {
            source.stop_waiting_for_locks();
        }
        let watched = self.state.schema.watched();
        let Some(position) = self.log.catch_up(&*source, &watched, &mut self.touched).await? else { return Ok(false) };
        if !self.touched.renames.is_empty() {
            // They must not be followed twice, so the position passes them now, and what else lies before it is loaded.
            std::mem::take(&mut self.touched.renames).iter().for_each(|rename| self.state.schema.rename(rename));
            self.state
                .schema
                .tables
                .iter_mut()
                .for_each(|table| table.is_loaded &= !self.touched.tables.contains_key(&table.watched.serial));
            self.state.position.clone_from(&position);
        }
        let is_fresh = self.state.schema.flow_hash != self.flow.hash;
        let ignores = self.policy.on_schema_change == OnSchemaChange::Ignore;
        let mut schema = self.state.schema.clone();
        let (gone, has_lost) = schema.follow(source.catalog(), ignores && !is_fresh);
        if is_fresh {
            schema.forget_names();
        }
        let resolved = opened.resolve(Some(self.replica(&schema, source.catalog().clone(), is_fresh))).await?;
        let plan = resolved.lower(Goal::new(Purpose::Copy, options.depth())).await?;
        refuse(plan.obstacles_to_replication())?;
        let followed = self.review(&plan, &mut schema, &has_lost).await?;
        let tables: Vec<&Table> = followed.iter().map(|table| &*plan.tables[table.index].table).collect();
        // The log was read by the tables and the keys that were known before.
        let spelled =
            |all: &[Watched]| all.iter().map(|table| serde_json::json!(table).to_string()).collect::<HashSet<_>>();
        let is_stale = self.log.cover(&tables).await? | !spelled(&schema.watched()).is_subset(&spelled(&watched));
        schema.flow_hash.clone_from(&self.flow.hash);
        // What is gone stays known until the target has dropped it too.
        let is_dropped = |table: &Known| table.made.is_some() && self.policy.on_schema_change == OnSchemaChange::Apply;
        schema.tables.extend(gone.into_iter().filter(is_dropped));
        self.state.schema = schema;
        if is_stale || !self.load(&plan, &followed, source.catalog().tables.len()).await? {
            return Ok(false);
        }
        self.apply(&plan, &followed, position).await
    }

    fn replica(&self, schema: &Schema, mut catalog: veilflow_connectors::Catalog, is_fresh: bool) -> Replica {
        schema.amend(&mut catalog);
        catalog.has_changed = !is_fresh;
        let mut ignored = Vec::new();
        for (index, table) in schema.tables.iter().enumerate() {
            ignored.extend(table.is_ignored.then_some((index, None)));
            ignored.extend(
                (0..table.columns.len())
                    .filter(|&column| table.columns[column].is_ignored)
                    .map(|column| (index, Some(column))),
            );
        }
        Replica {
            catalog: catalog.into(),
            ignored,
            keeps_names: self.policy.on_schema_change == OnSchemaChange::Ignore,
            checked: schema
                .tables
                .iter()
                .filter(|table| table.is_checked || table.suspended.is_some())
                .map(|table| table.watched.name.clone())
                .collect(),

            decodes: !self.outlet.is_database(),
        }
    }

    /// Decides what becomes of each table, and notes it in `schema`.
    async fn review(&mut self, plan: &Plan, schema: &mut Schema, has_lost: &[bool]) -> Result<Vec<Followed>, RunError> {
        let target = &plan.targets[0];
        let places: HashMap<TableName, usize> =
            schema.tables.iter().map(|table| table.watched.name.clone()).zip(0..).collect();
        for (name, finding) in &plan.faulty {
            let error = Error { outage: finding.outage, ..Error::new(&finding.message, &finding.help) };
            self.suspend(&mut schema.tables[places[name]], error)?;
        }
        let routed: Vec<usize> = (0..plan.tables.len()).filter(|&index| target.routes[index].is_some()).collect();
        let obstacles =
            self.log.obstacles(&routed.iter().map(|&index| &*plan.tables[index].table).collect::<Vec<_>>()).await?;
        let mut followed = Vec::new();
        for (index, obstacle) in routed.into_iter().zip(obstacles) {
            let (table_plan, (Some(route), Some(load))) =
                (&plan.tables[index], (&target.routes[index], target.load(index)))
            else {
                continue;
            };
            let place = places[&table_plan.table.name];
            let name = &table_plan.table.name;
            let known = &mut schema.tables[place];
            let is_hidden = |column: usize| {
                table_plan.treatments[column].is_left_out() || !table_plan.treatments[column].steps().is_empty()
            };
            let is_unruled = |&column: &usize| {
                let was_hidden = known.columns[column].was_hidden;
                let is_doubtful = was_hidden.map_or(has_lost[place] || !self.flow.keeps_unlisted(), |was| was);
                // To resume a table, or to edit the flow elsewhere, gives no column a rule.
                (known.is_checked || known.made.is_some() && self.flow.masks())
                    && is_doubtful
                    && matches!(table_plan.treatments[column], Treatment::Copied)
                    && route.columns.contains(&column)
            };
            let columns = load.table.columns.iter().map(|column| {
                (
                    &column.name,
                    &column.ty,
                    column.nullable,
                    column.native.as_ref().map(|native| (&native.type_name, &native.collation, &native.generated)),
                )
            });
            let keys: Vec<_> = load.table.keys().map(|key| &key.columns).collect();
            let made = (load.table.name.clone(), digest(serde_json::json!([columns.collect::<Vec<_>>(), keys])));
            let is_changed = known.made.as_ref().is_some_and(|made_before| *made_before != made);
            let fault = match (0..table_plan.treatments.len()).find(is_unruled) {
                Some(column) => Some(Error::new(
                    format!("{} is new, and has no rule", table_plan.table.label(column)),
                    "add one to the flow, which may be `keep`, and start again",
                )),
                None if is_changed && known.is_checked && self.policy.on_schema_change != OnSchemaChange::Apply => {
                    Some(Error::new(
                        format!("the definition of {name} has changed"),
                        "resume the table, which makes it anew",
                    ))
                }
                None => obstacle.map(Error::from),
            };
            if let Some(fault) = fault.filter(|_| known.suspended.is_none()) {
                self.suspend(known, fault)?;
            }
            if known.suspended.is_some() {
                continue;
            } else if is_changed
                || known.made.is_none() && self.state.schema.tables.iter().any(|table| table.made.is_some())
            {
                let names: Vec<_> =
                    load.table.columns.iter().map(|column| format!("{} {}", column.name, column.ty)).collect();
                self.note(
                    EventKind::SchemaChange,
                    name,
                    format!("{} as {} ({})", if is_changed { "altered" } else { "created" }, made.0, names.join(", ")),
                );
            }
            let rules = table_plan
                .treatments
                .iter()
                .flat_map(Treatment::steps)
                .map(|step| (step.rule.to_value(), step.when.as_ref().map(|condition| condition.expr.to_string())));
            let terms = &plan.subset.tables[index];
            let hidden: Vec<bool> = (0..table_plan.treatments.len())
                .filter(|&column| !known.columns[column].is_ignored)
                .map(is_hidden)
                .collect();
            let ids: Vec<_> =
                known.columns.iter().filter(|column| !column.is_ignored).map(|column| column.id).collect();
            let contents =
                digest(serde_json::json!([rules.collect::<Vec<_>>(), hidden, ids, terms.filters, terms.is_emptied]));
            let key = rows::locator(table_plan, &route.columns, self.outlet.is_change_log());
            let outline = |key: &[(usize, veilflow_connectors::Column)]| {
                key.iter().map(|(at, column)| (*at, column.name.clone(), column.ty.clone())).collect::<Vec<_>>()
            };
            // A table whose rules now give other values is loaded again.
            let version = table_plan.treatments.iter().flat_map(Treatment::steps).map(|step| step.rule.version()).max();
            let version =
                version.filter(|&version| version > 1).map(|version| format!(" v{version}")).unwrap_or_default();
            let contents = format!("{contents} {}{version}", table_plan.table.storage);
            if known.is_behind || contents != known.contents || outline(&key) != outline(&known.watched.key) {
                self.touched.add(known.watched.serial, None);
                known.is_behind = true;
            }
            known
                .columns
                .iter_mut()
                .enumerate()
                .for_each(|(column, known_column)| known_column.was_hidden = Some(is_hidden(column)));
            (known.is_loaded, known.is_checked) = (known.is_loaded && !is_changed, true);
            (known.contents, known.watched.key) = (contents, key);
            followed.push(Followed { index, known: place, made });
        }
        // A table that the flow has given up must be loaded again if it comes back.
        let kept: HashSet<usize> = followed.iter().map(|table| table.known).collect();
        schema.tables.iter_mut().enumerate().for_each(|(place, table)| table.is_loaded &= kept.contains(&place));
        Ok(followed)
    }

    /// Drops and loads whole tables. The state's tables from `first_gone` on are no longer in the source.
    async fn load(&mut self, plan: &Plan, followed: &[Followed], first_gone: usize) -> Result<bool, RunError> {
        let tables = &mut self.state.schema.tables;
        let takes_rows = self.outlet.takes_rows();
        let is_due = |table: &&Followed| {
            !tables[table.known].is_loaded
                || !takes_rows && self.touched.tables.contains_key(&tables[table.known].watched.serial)
        };
        let due: Vec<&Followed> = followed.iter().filter(is_due).collect();
        if due.is_empty() && tables.len() == first_gone {
            return Ok(true);
        }
        due.iter().for_each(|table| tables[table.known].is_loaded = false);
        self.save("loading").await?;
        let remade = due
            .iter()
            .filter(|table| self.state.schema.tables[table.known].made.as_ref() != Some(&table.made))
            .map(|table| table.known);
        for place in remade.chain(first_gone..self.state.schema.tables.len()).collect::<Vec<_>>() {
            let Some((name, _)) = self.state.schema.tables[place].made.clone() else { continue };
            match self.outlet.drop_table(&name).await {
                Err(error) if place < first_gone => return self.fail(place, error).map(|()| false),
                dropped => dropped?,
            }
            self.state.schema.tables[place].made = None;
        }
        for gone in self.state.schema.tables.split_off(first_gone) {
            self.note(EventKind::SchemaChange, &gone.watched.name, "dropped".into());
        }
        due.iter().for_each(|table| self.state.schema.tables[table.known].made = Some(table.made.clone()));
        self.save("loading").await?;
        if self.outlet.is_change_log() {
            for table in &due {
                let known = &mut self.state.schema.tables[table.known];
                (known.is_loaded, known.is_behind) = (true, true);
                self.touched.add(known.watched.serial, None);
            }
        } else if !due.is_empty() {
            self.outlet.stand_back().await?;
            let together = self.load_some(plan, &due).await;
            // One table's fault is found by loading each by itself.
            for table in due.iter().filter(|_| together.is_err()) {
                let alone = if due.len() == 1 { together.clone() } else { self.load_some(plan, &[table]).await };
                alone.or_else(|error| self.fail(table.known, error))?;
            }
        }
        Ok(true)
    }

    async fn load_some(&mut self, plan: &Plan, some: &[&Followed]) -> Result<(), Error> {
        let names = some.iter().map(|table| self.state.schema.tables[table.known].watched.name.clone());
        let progress = self.observer.clone().progress();
        let goal = Goal { loads: Some(names.collect()), ..Goal::new(Purpose::Copy, Depth::Quick) };
        let mut job = Job::new(&plan.resolved, goal, self.options.clone()).await.map_err(in_one)?;
        let report = job.run(progress, self.cancel).await.map_err(in_one)?;
        for table in some {
            let known = &mut self.state.schema.tables[table.known];
            let loaded = &job.current_plan().tables[table.index].table;
            let declared = &plan.source.catalog().tables[table.known];
            for ((column, loaded), declared) in known.columns.iter_mut().zip(&loaded.columns).zip(&declared.columns) {
                column.wider = (loaded.ty != declared.ty).then(|| (loaded.ty.clone(), declared.ty.clone()));
            }
            known.is_loaded = true;
            self.touched.tables.remove(&known.watched.serial);
            self.loaded_rows += report.tables[table.index].rows.unwrap_or(0);
        }
        Ok(())
    }

    async fn apply(&mut self, plan: &Plan, followed: &[Followed], position: String) -> Result<bool, RunError> {
        let lag_ms =
            self.touched.since.map_or(0, |since| (chrono::Utc::now() - since).num_milliseconds().max(0) as u64);
        self.tally(lag_ms);
        let mut changes = Vec::new();
        let mut outcome = Ok(());
        for table in followed {
            let known = &self.state.schema.tables[table.known];
            let Some(keys) = self.touched.tables.get(&known.watched.serial).filter(|_| known.suspended.is_none())
            else {
                continue;
            };
            match rows::change(plan, table.index, &known.watched, keys) {
                Ok(change) => changes.push(change),
                Err(error) => outcome = Err((Some(table.index), error)),
            }
        }
        let mut state = self.state.clone();
        (state.position, state.round) = (position, state.round + 1);
        state.schema.tables.iter_mut().for_each(|table| table.is_behind = false);
        if outcome.is_ok() {
            outcome = self.outlet.commit(std::mem::take(&mut changes), Some(&state), "running", lag_ms).await;
        }
        drop(changes);
        if let Err((index, error)) = outcome {
            let Some(place) = followed.iter().find(|table| Some(table.index) == index).map(|table| table.known) else {
                return Err(error.into());
            };
            match &error.misfit {
                Some(misfit) => {
                    let declared = plan.source.catalog().tables[place].columns[misfit.column].ty.clone();
                    self.state.schema.tables[place].columns[misfit.column].wider =
                        Some((misfit.wider.clone(), declared));
                }
                None => self.fail(place, error)?,
            }
            return Ok(false);
        }
        self.log.confirm(&state.position);
        self.state = state;
        let changes = std::mem::replace(
            &mut self.touched,
            Touched { bytes_left: self.options.budget().working_bytes(), ..Touched::default() },
        )
        .changes;
        self.committed(changes, lag_ms);
        Ok(true)
    }
}
