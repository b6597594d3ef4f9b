//! Reads changes from a logical replication slot, and manages the slot and its publication.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use pgwire_replication::{Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent};
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{
    CatchUp, ChangeLog, ChangeSet, Diagnostic, Error, Readiness, Result, Source, Table, WatchedTable,
};

use crate::connect::{Server, Session};
use crate::pgoutput::RelationCache;
use crate::{EPOCH_MICROSECONDS, number_array, qualified};

/// The memory limit for the keys of changes that no snapshot has seen yet.
const MAX_PENDING_BYTES: usize = 16 << 20;

pub struct ReplicationSlot {
    server: Arc<Server>,
    config: ReplicationConfig,
    #[cfg(unix)]
    tunnel: Option<crate::tunnel::Tunnel>,
    session: Session,
    client: Option<ReplicationClient>,
    relations: RelationCache,
    /// The end of the last transaction that was read.
    end: Lsn,
    /// The changes that were read but were not visible to the last snapshot, the ids of their transactions, and the end
    /// of the transaction before them.
    pending: Option<(ChangeSet, Vec<u32>, Lsn)>,
    /// The id and the commit time of the transaction that is being read.
    open_transaction: Option<(u32, i64)>,
    /// The content of the message that ends the changes of the current snapshot, once it has been written to the log.
    marker: Option<String>,
    /// For each published table, those of its first [`Self::writers`] that are still running.
    earlier_writers: HashMap<u32, Vec<(u32, String)>>,
}

/// Returns a test of whether a transaction is visible to a snapshot, which has the form `xmin:xmax:running,running`.
/// The log has only the low 32 bits of each transaction id.
fn visibility_test(snapshot: &str) -> impl Fn(u32) -> bool + use<> {
    let ids: Vec<u32> =
        snapshot.split([':', ',']).filter_map(|id| id.parse::<u64>().ok()).map(|id| id as u32).collect();
    let next = ids.get(1).copied().unwrap_or(0);
    let running: HashSet<u32> = ids.into_iter().skip(2).collect();
    move |id| (id.wrapping_sub(next) as i32) < 0 && !running.contains(&id)
}

fn describe_stream_error(error: PgWireError) -> Error {
    let error = Error::new(
        format!("the stream of changes failed: {error}"),
        "check the server's log, and the role's REPLICATION right",
    );
    // The last session of a replicator that was killed may still hold the slot.
    let transient_phrases = ["io error", "is active", "terminating", "shutting down", "starting up", "eof"];
    if transient_phrases.iter().any(|phrase| error.message.to_lowercase().contains(phrase)) {
        error.transient()
    } else {
        error
    }
}

impl ReplicationSlot {
    pub fn new(server: Arc<Server>, task: &str, session: Session) -> Self {
        Self {
            config: server.replication(task),
            server,
            #[cfg(unix)]
            tunnel: None,
            session,
            client: None,
            relations: RelationCache::default(),
            end: Lsn::ZERO,
            pending: None,
            open_transaction: None,
            marker: None,
            earlier_writers: HashMap::new(),
        }
    }

    /// Handles one event, and returns its content if it is a marker. Changes go to `visible` if its snapshot sees them,
    /// and are otherwise kept as pending.
    fn handle_event(
        &mut self,
        event: ReplicationEvent,
        watched: &[WatchedTable],
        visible: Option<(&mut ChangeSet, &dyn Fn(u32) -> bool)>,
    ) -> Result<Option<bytes::Bytes>> {
        match event {
            ReplicationEvent::Begin { xid, commit_time_micros, .. } => {
                self.open_transaction = Some((xid, commit_time_micros))
            }
            ReplicationEvent::Commit { end_lsn, .. } => (self.open_transaction, self.end) = (None, end_lsn),
            ReplicationEvent::Message { prefix, content, .. } if prefix == self.config.slot => {
                return Ok(Some(content));
            }
            ReplicationEvent::XLogData { data, .. } => {
                let (id, committed) = self.open_transaction.unwrap_or_default();
                let touched = match visible.filter(|(_, is_visible)| is_visible(id)) {
                    Some((visible, _)) => visible,
                    None => {
                        let empty = || {
                            (ChangeSet { bytes_left: MAX_PENDING_BYTES, ..ChangeSet::default() }, Vec::new(), self.end)
                        };
                        let (touched, ids, _) = self.pending.get_or_insert_with(empty);
                        ids.extend((ids.last() != Some(&id)).then_some(id));
                        touched
                    }
                };
                touched.since =
                    touched.since.or_else(|| DateTime::from_timestamp_micros(committed + EPOCH_MICROSECONDS));
                self.relations
                    .read(&data, watched, touched)
                    .ok_or_else(|| Error::internal("a change cannot be decoded"))?;
            }
            _ => {}
        }
        Ok(None)
    }

    async fn next_event(&mut self) -> Result<ReplicationEvent> {
        let ended = || Error::new("the server ended the stream of changes", "check its log").transient();
        self.client.as_mut().ok_or_else(ended)?.recv().await.map_err(describe_stream_error)?.ok_or_else(ended)
    }

    fn published_tables(&self) -> String {
        let name = literal(&self.config.slot);
        format!("SELECT prrelid FROM pg_publication_rel, pg_publication p WHERE prpubid = p.oid AND pubname = {name}")
    }

    /// The oid of each table that is being written to, with the transaction that writes. A prepared transaction keeps
    /// its id.
    async fn writers(&self) -> Result<HashSet<(u32, String)>> {
        const QUERY: &str = "SELECT to_json(array(
            SELECT json_build_array(coalesce(pg_partition_root(l.relation)::oid, l.relation)::int8, x.transactionid::text)
            FROM pg_locks l JOIN pg_locks x USING (virtualtransaction)
            WHERE l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
              AND l.mode = 'RowExclusiveLock' AND x.locktype = 'transactionid' AND x.granted))";
        self.session.json(QUERY).await
    }

    /// A synchronous standby holds up each commit until it has the change, and the replicator waits for the commit.
    async fn check_not_synchronous(&self) -> Result<()> {
        let names: String = self.session.json("SELECT to_json(current_setting('synchronous_standby_names'))").await?;
        if !names.contains('*') && !names.to_lowercase().contains(&self.config.slot) {
            return Ok(());
        }
        Err(Error::new(
            "the source's `synchronous_standby_names` would make the replicator a synchronous standby, and all commits would hang",
            "list the real standbys there by their names, without `*`",
        ))
    }
}

fn oids(tables: &[&Table]) -> String {
    number_array(tables.iter().map(|table| table.id.unwrap_or(0))) + "::oid[]"
}

#[async_trait]
impl ChangeLog for ReplicationSlot {
    async fn check(&mut self) -> Result<Vec<Diagnostic>> {
        let slot = literal(&self.config.slot);
        let checks: [bool; 5] = (self.session)
            .json(&format!(
                "SELECT json_build_array(current_setting('wal_level') = 'logical', NOT pg_is_in_recovery(),
                    rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
                    has_database_privilege(current_database(), 'CREATE') OR EXISTS (SELECT FROM pg_publication WHERE pubname = {slot}),
                    (SELECT count(*) FROM pg_replication_slots WHERE slot_name <> {slot}) < current_setting('max_replication_slots')::int)
                 FROM pg_roles WHERE rolname = current_user"
            ))
            .await?;
        let problems = [
            ("the source's `wal_level` is not `logical`", "set it, and restart the server"),
            ("the source is a standby", "replicate from the primary"),
            ("the source's role may not read the log", "run ALTER ROLE ... REPLICATION"),
            ("the source's role may not create a publication", "grant it CREATE on the database"),
            ("the source has no replication slot to spare", "drop one, or raise `max_replication_slots`"),
        ];
        let failed = checks.into_iter().zip(problems).filter(|(passed, _)| !passed);
        let synchronous = self.check_not_synchronous().await.err().map(Diagnostic::from);
        Ok(failed.map(|(_, (message, help))| Diagnostic::error(message, help)).chain(synchronous).collect())
    }

    async fn check_followable(&mut self, tables: &[&Table]) -> Result<Vec<Option<Diagnostic>>> {
        let query = format!(
            "SELECT to_json(array(SELECT json_build_array(
                bool_and(c.relkind IN ('r', 'p') AND c.relpersistence = 'p'), bool_and(pg_has_role(c.relowner, 'USAGE')),
                bool_and(c.relkind = 'p' OR c.relreplident = 'f' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
                    AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)),
                bool_and(c.relreplident <> 'f' OR NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped)))
             FROM unnest({}) WITH ORDINALITY t (id, place)
             LEFT JOIN pg_class c ON c.oid = ANY (t.id || array(SELECT relid::oid FROM pg_partition_tree(t.id))) GROUP BY place ORDER BY place))",
            oids(tables)
        );
        let checks: Vec<[Option<bool>; 4]> = self.session.json(&query).await?;
        let obstacle = |(table, checks): (&&Table, [Option<bool>; 4])| {
            let (problem, help) = match checks {
                [Some(false), ..] => ("is a view or is unlogged, and so has no changes in the log", "skip it".into()),
                [_, Some(false), ..] => {
                    ("belongs to another role, and so cannot be published", "replicate as its owner".into())
                }
                // UPDATE and DELETE on such a table would fail once it was published.
                [.., Some(false)] => (
                    "has a virtual column and REPLICA IDENTITY FULL, which cannot be published",
                    "give it a primary key and the default identity".into(),
                ),
                [.., Some(false), _] => (
                    "has no replica identity",
                    format!(
                        "give it a primary key, or run ALTER TABLE {} REPLICA IDENTITY FULL, on its partitions too",
                        qualified(&table.name)
                    ),
                ),
                _ => return None,
            };
            Some(Diagnostic::error(format!("{} {problem}", table.name), help))
        };
        Ok(tables.iter().zip(checks).map(obstacle).collect())
    }

    async fn attach(&mut self, position: Option<&str>) -> Result<Option<String>> {
        let name = literal(&self.config.slot);
        // A slot that has advanced past the position has discarded changes that the target lacks.
        let is_usable = format!(
            "SELECT to_json(EXISTS (SELECT FROM pg_replication_slots, pg_publication WHERE slot_name = {name} AND pubname = {name}
             AND database = current_database() AND wal_status <> 'lost' AND confirmed_flush_lsn <= {}))",
            literal(position.unwrap_or("0/0"))
        );
        let mut new_position = None;
        if !self.session.json::<bool>(&is_usable).await? {
            self.remove().await?;
            self.session
                .run(&format!("CREATE PUBLICATION {} WITH (publish_via_partition_root)", quote(&self.config.slot)))
                .await?;
            let create = format!("SELECT to_json(lsn) FROM pg_create_logical_replication_slot({name}, 'pgoutput')");
            new_position = Some(self.session.json::<String>(&create).await?);
        }
        // From version 18, UPDATE fails on a table whose identity has a generated column that is not published.
        if self.session.info.version >= 18 {
            let slot = quote(&self.config.slot);
            self.session.run(&format!("ALTER PUBLICATION {slot} SET (publish_generated_columns = stored)")).await?;
        }
        self.end = new_position.as_deref().or(position).unwrap_or_default().parse().map_err(Error::internal)?;
        let mut config = self.config.clone().with_start_lsn(self.end);
        #[cfg(unix)]
        if matches!(config.tls.mode, pgwire_replication::SslMode::VerifyCa) && !config.is_unix_socket() {
            self.tunnel = Some(crate::tunnel::Tunnel::open(self.server.clone(), &mut config)?);
        }
        let mut client = ReplicationClient::connect(config).await.map_err(describe_stream_error)?;
        client.wait_started().await.map_err(describe_stream_error)?;
        self.client = Some(client);
        Ok(new_position)
    }

    async fn covers(&mut self, tables: &[&Table]) -> Result<Vec<bool>> {
        let query = format!("SELECT to_json(array(SELECT prrelid::int8 FROM ({}) published))", self.published_tables());
        let published: HashSet<u32> = self.session.json(&query).await?;
        Ok(tables.iter().map(|table| table.id.is_some_and(|oid| published.contains(&oid))).collect())
    }

    async fn set_tables(&mut self, tables: &[&Table]) -> Result<()> {
        let (wanted, published) = (oids(tables), self.published_tables());
        let names = |set: &str| {
            format!("(SELECT string_agg('ONLY ' || oid::regclass, ', ') FROM pg_class WHERE oid IN ({set}))")
        };
        let new = format!("SELECT unnest({wanted}) EXCEPT {published}");
        let old = format!("{published} EXCEPT SELECT unnest({wanted})");
        let query = format!("SELECT json_build_array({}, {}, array({new})::int8[])", names(&new), names(&old));
        let (new, old, added): (Option<String>, Option<String>, Vec<u32>) = self.session.json(&query).await?;
        self.earlier_writers.retain(|oid, _| !added.contains(oid));
        for (action, list) in [("DROP", old), ("ADD", new)] {
            let Some(list) = list else { continue };
            // A table may have been renamed or dropped since it was looked up.
            let alter = format!("ALTER PUBLICATION {} {action} TABLE {list}", quote(&self.config.slot));
            self.session.run(&alter).await.map_err(Error::transient)?;
        }
        Ok(())
    }

    async fn readiness(&mut self, tables: &[&Table]) -> Result<Vec<Readiness>> {
        let writers = if tables.is_empty() { HashSet::new() } else { self.writers().await? };
        let readiness = |oid: u32| {
            let earlier = match self.earlier_writers.entry(oid) {
                Entry::Occupied(entry) if entry.get().is_empty() => return Readiness::Ready,
                entry => entry.or_insert_with(|| writers.iter().filter(|(table, _)| *table == oid).cloned().collect()),
            };
            earlier.retain(|writer| writers.contains(writer));
            if earlier.is_empty() { Readiness::AwaitsNextSnapshot } else { Readiness::AwaitsWriters }
        };
        Ok(tables.iter().map(|table| table.id.unwrap_or(0)).map(readiness).collect())
    }

    async fn prepare(&mut self) -> Result<()> {
        self.marker = None;
        self.check_not_synchronous().await
    }

    async fn wait(&mut self, watched: &[WatchedTable], max_wait: Duration) -> Result<Option<DateTime<Utc>>> {
        let deadline = tokio::time::Instant::now() + max_wait;
        self.relations.clear_key_cache();
        while self.pending.is_none()
            && let Ok(event) = tokio::time::timeout_at(deadline, self.next_event()).await
        {
            self.handle_event(event?, watched, None)?;
        }
        Ok(self.pending.as_ref().map(|(changes, ..)| changes.since.unwrap_or_else(Utc::now)))
    }

    async fn retention_warning(&mut self) -> Result<Option<Diagnostic>> {
        let query = format!(
            "SELECT to_json(array(SELECT json_build_array(pg_size_pretty(kept), pg_size_pretty(greatest(safe_wal_size, 0)), safe_wal_size IS NULL)
             FROM pg_replication_slots, pg_wal_lsn_diff(pg_current_wal_lsn(), restart_lsn) kept
             WHERE slot_name = {} AND kept > coalesce(safe_wal_size, 2 * pg_size_bytes(current_setting('max_wal_size')))))",
            literal(&self.config.slot)
        );
        let rows: Vec<(String, String, bool)> = self.session.json(&query).await?;
        Ok(rows.first().map(|(kept, left, is_unlimited)| {
            let risk = match is_unlimited {
                true => "and has no `max_slot_wal_keep_size` to protect its disk".into(),
                false => format!("and after another {left} all tables will have to be loaded again"),
            };
            let help = "let the replica catch up, or retire it with `--remove`";
            Diagnostic::warning(format!("the source keeps {kept} of its log for this replica, {risk}"), help)
        }))
    }

    async fn catch_up(
        &mut self,
        source: &dyn Source,
        watched: &[WatchedTable],
        touched: &mut ChangeSet,
        enough_changes: u64,
    ) -> Result<CatchUp> {
        let is_visible = visibility_test(source.replica_source().map_or("", |source| source.visibility()));
        if self.marker.is_none() {
            // A transaction appears in the log shortly before it is visible to snapshots.
            if self.pending.iter().flat_map(|(_, ids, _)| ids).any(|&id| !is_visible(id)) {
                return Ok(CatchUp::NeedsSnapshot);
            }
            if let Some((pending, ..)) = self.pending.take() {
                touched.merge_from(pending);
            }
            // Every transaction that the snapshot sees was committed before this marker.
            let marker = self.marker.insert(veilflow_connectors::run_id()?);
            let emit = format!("SELECT pg_logical_emit_message(true, {}, '{marker}')", literal(&self.config.slot));
            self.session.run(&format!("SET synchronous_commit = local; {emit}")).await?;
            self.relations.clear_key_cache();
        }
        let mut has_seen_marker = false;
        while !has_seen_marker || self.open_transaction.is_some() {
            if !has_seen_marker && touched.changes >= enough_changes {
                return Ok(CatchUp::Unfinished);
            }
            let event = self.next_event().await?;
            let marker = self.handle_event(event, watched, Some((touched, &is_visible)))?;
            has_seen_marker |= marker.is_some_and(|seen| self.marker.iter().any(|marker| seen == marker));
        }
        Ok(CatchUp::Finished(self.pending.as_ref().map_or(self.end, |(.., before)| *before).to_string()))
    }

    fn confirm(&mut self, position: &str) {
        if let (Some(client), Ok(position)) = (&self.client, position.parse()) {
            client.update_applied_lsn(position);
        }
    }

    async fn remove(&mut self) -> Result<()> {
        let name = &self.config.slot;
        let drop = format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {} AND database = current_database()",
            literal(name)
        );
        self.session
            .run(&drop)
            .await
            .map_err(|error| Error { help: "stop the replicator first".into(), ..error.transient() })?;
        self.session.run(&format!("DROP PUBLICATION IF EXISTS {}", quote(name))).await
    }
}
