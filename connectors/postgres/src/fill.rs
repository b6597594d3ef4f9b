//! Moves rows from their inboxes into the tables that the target has already.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{Concern, Error, Mode, Result, Tally};

use crate::connect::Session;
use crate::create::Steps;
use crate::locks::SHORT_WAIT;
use crate::qualified;
use crate::survey::PostgresLoadPlan;
use crate::target_state::{Existing, Inbound, Toggle};
use crate::transfer::{Transfer, Verb};

/// From these sizes on, emptying a table and building its keys afresh is faster than going row by row.
const MANY_ROWS: u64 = 5_000;
const MANY_BYTES: u64 = 512 << 10;
/// That takes locks, of which a server has room for some thousands.
const MOST_TO_REBUILD: usize = 200;

pub struct Filler<'a> {
    survey: &'a PostgresLoadPlan,
    /// A session beside the one that commits.
    spare: &'a Session,
    rows: &'a [u64],
    mode: Mode,
    /// Foreign keys that are dropped, and added again at the end.
    remade: Vec<&'a Toggle>,
    /// The other foreign keys between the tables, as the places of child and parent.
    links: Vec<(usize, usize)>,
    /// Tables that `replace` must change row by row, as rows that stay refer to them.
    pinned: HashSet<usize>,
    truncated: HashSet<usize>,
}

/// The table's place, what the statement does, and the statement.
type Statement = (usize, Verb, String);
/// The rows of each step.
type Counts = HashMap<(usize, Verb), u64>;

impl<'a> Filler<'a> {
    pub fn new(survey: &'a PostgresLoadPlan, spare: &'a Session, rows: &'a [u64]) -> Self {
        let tables = &survey.target_state.tables;
        let mode = survey.blueprint.work.options.mode;
        let places: HashMap<u32, usize> = tables.iter().map(|existing| existing.relation.oid).zip(0..).collect();
        // A published table with no key takes no DELETE.
        let is_large = |existing: &Existing| {
            rows[existing.load] >= MANY_ROWS
                || existing.facts.bytes >= MANY_BYTES
                || existing.table.primary_key.is_none()
        };
        let is_worth_rebuilding = |existing: &Existing| match mode {
            Mode::Merge => rows[existing.load] >= MANY_ROWS.max(existing.facts.rows / 2),
            mode => !mode.adds() && is_large(existing),
        };
        let mut large: Vec<usize> =
            (0..tables.len()).filter(|&at| tables[at].facts.is_owned && is_worth_rebuilding(&tables[at])).collect();
        large.sort_by_key(|&at| std::cmp::Reverse(rows[tables[at].load]));
        large.truncate(MOST_TO_REBUILD);
        let mut filler = Self {
            survey,
            spare,
            rows,
            mode,
            remade: Vec::new(),
            links: Vec::new(),
            pinned: HashSet::new(),
            truncated: HashSet::new(),
        };
        let mut referred = HashSet::new();
        for Inbound { child, parent, remake, .. } in &survey.target_state.keys {
            let Some(&parent) = places.get(parent) else { continue };
            let is_worth_it = |child: usize| {
                [child, parent].iter().all(|&at| tables[at].facts.is_owned)
                    && (large.contains(&child) || large.contains(&parent))
            };
            match (places.get(child).copied(), remake) {
                (Some(child), Some(remake)) if is_worth_it(child) && filler.remade.len() < 2 * MOST_TO_REBUILD => {
                    filler.remade.push(remake);
                    continue;
                }
                (Some(child), _) => filler.links.push((child, parent)),
                (None, _) => filler.pinned.extend((mode == Mode::Replace).then_some(parent)),
            }
            referred.insert(parent);
        }
        while let Some(&(_, parent)) =
            filler.links.iter().find(|(child, parent)| filler.pinned.contains(child) && !filler.pinned.contains(parent))
        {
            filler.pinned.insert(parent);
        }
        // After a TRUNCATE, a reader whose snapshot is older would miss the rows that a merge leaves alone.
        filler.truncated = large.into_iter().filter(|at| !referred.contains(at) && !mode.adds()).collect();
        filler
    }

    fn tables(&self) -> &'a [Existing] {
        &self.survey.target_state.tables
    }

    /// Triggers, rules and the like, which must let the rows in as they are.
    fn mutes(&self) -> Vec<Toggle> {
        let mut mutes: Vec<Toggle> = self.tables().iter().flat_map(|existing| existing.facts.mutes.clone()).collect();
        for (at, existing) in
            self.tables().iter().enumerate().filter(|(at, _)| self.mode.updates() || self.pinned.contains(at))
        {
            let transfer = self.transfer(at);
            let name = qualified(&existing.table.name);
            for column in existing
                .relation
                .columns
                .iter()
                .filter(|attribute| attribute.always_counts && !transfer.is_key(&attribute.name))
            {
                let set = |how| format!("ALTER TABLE {name} ALTER {} SET GENERATED {how}", quote(&column.name));
                mutes.push((set("BY DEFAULT"), set("ALWAYS")));
            }
        }
        mutes
    }

    pub async fn take_hold(&self, session: &Session) -> Result<()> {
        let lock = |(at, existing): (usize, &Existing)| {
            let may_exclude = existing.facts.rights.iter().any(|right| right == "UPDATE" || right == "DELETE");
            let how = if self.truncated.contains(&at) {
                "ACCESS EXCLUSIVE"
            } else if may_exclude {
                "EXCLUSIVE"
            } else {
                "ROW EXCLUSIVE"
            };
            (format!("lock {}", existing.table.name), format!("LOCK {} IN {how} MODE", existing.rows()))
        };
        lock_all(session, self.tables().iter().enumerate().map(lock).collect()).await?;
        if self.mode == Mode::Create {
            let held = self.survey.target_state.hold_rows(session).await?;
            if let Some((existing, _)) = self.tables().iter().zip(held).find(|(_, holds_rows)| *holds_rows) {
                return Err(Concern::holds_rows(&existing.table.name).into());
            }
        }
        run(session, "suspend the target's triggers", self.mutes().into_iter().map(|(off, _)| off)).await
    }

    pub async fn let_go(&self, session: &Session) -> Result<()> {
        run(session, "restore the target's triggers", self.mutes().into_iter().map(|(_, again)| again)).await
    }

    pub async fn fill(&self, session: &Session, tallies: &mut [Tally]) -> Result<()> {
        if self.tables().is_empty() {
            return Ok(());
        }
        let outside_changes = self.outside_changes(session).await?;
        let mut counts = Counts::new();
        let truncated = || self.truncated.iter().map(|&at| &self.tables()[at]);
        let rebuilt: Vec<&Toggle> =
            truncated().flat_map(|existing| &existing.facts.indexes).chain(self.remade.iter().copied()).collect();
        let emptied = truncated().map(|existing| format!("TRUNCATE {}", existing.rows()));
        run(session, "empty the target's tables", rebuilt.iter().rev().map(|(drop, _)| drop.clone()).chain(emptied))
            .await?;
        session.run("SET CONSTRAINTS ALL DEFERRED").await?;

        let groups = self.groups();
        for group in groups.iter().rev().filter(|_| self.mode == Mode::Replace) {
            let emptied = group.iter().filter(|at| !self.pinned.contains(at) && !self.truncated.contains(at));
            let steps = emptied.map(|&at| (at, Verb::Delete, format!("DELETE FROM {}", self.tables()[at].rows())));
            self.execute(session, steps.collect(), &mut counts).await?;
        }
        self.load(session, self.pinned.clone(), &mut counts).await?;
        for group in &groups {
            self.load(session, group.iter().copied().filter(|at| !self.pinned.contains(at)).collect(), &mut counts)
                .await?;
        }
        run(session, "check the target's constraints", ["SET CONSTRAINTS ALL IMMEDIATE".into()].into_iter()).await?;
        run(session, "rebuild the target's keys", rebuilt.iter().map(|(_, create)| create.clone())).await?;

        let changed = self
            .outside_changes(session)
            .await?
            .into_iter()
            .zip(outside_changes)
            .position(|(after, before)| after != before);
        if let Some(key) = changed.and_then(|place| self.survey.target_state.outside_keys().nth(place)) {
            let message = format!(
                "the run would change rows of {}, which is outside the flow, through its foreign key",
                key.child_name
            );
            return Err(Error::new(message, "add that table to the flow, or empty it"));
        }
        for (at, existing) in self.tables().iter().enumerate() {
            let rows = self.rows[existing.load];
            let count = |verb| counts.get(&(at, verb)).copied();
            let inserted = count(Verb::Insert).or(count(Verb::Upsert)).unwrap_or(0);
            let matched = count(Verb::Count).unwrap_or(rows.saturating_sub(inserted));
            if inserted != rows && !self.mode.adds() && !self.pinned.contains(&at) {
                return Err(Error::internal(format_args!("{} took {inserted} of {rows} rows", existing.table.name)));
            }
            tallies[existing.load] = self.mode.tally(rows, matched);
        }
        Ok(())
    }

    /// How many rows this transaction has changed in each table that refers to ours from outside.
    async fn outside_changes(&self, session: &Session) -> Result<Vec<u64>> {
        let oids: Vec<String> = self.survey.target_state.outside_keys().map(|key| key.child.to_string()).collect();
        let query = format!(
            "SELECT to_json(array(
                SELECT (SELECT sum(pg_stat_get_xact_tuples_updated(part) + pg_stat_get_xact_tuples_deleted(part))
                        FROM (SELECT relid::oid FROM pg_partition_tree(root) UNION SELECT root) parts(part))
                FROM unnest('{{{}}}'::oid[]) root))",
            oids.join(",")
        );
        session.json(&query).await
    }

    /// Parents before their children. The last has all that are in a cycle or below one.
    fn groups(&self) -> Vec<Vec<usize>> {
        let count = self.tables().len();
        let mut parents = vec![0; count];
        let mut children = vec![Vec::new(); count];
        for &(child, parent) in self.links.iter().filter(|(child, parent)| child != parent) {
            parents[child] += 1;
            children[parent].push(child);
        }
        let mut ready: Vec<usize> = (0..count).filter(|&at| parents[at] == 0).collect();
        let mut groups: Vec<_> = Vec::new();
        while let Some(at) = ready.pop() {
            groups.push(vec![at]);
            for &child in &children[at] {
                parents[child] -= 1;
                ready.extend((parents[child] == 0).then_some(child));
            }
        }
        groups.push((0..count).filter(|&at| parents[at] > 0).collect());
        groups
    }

    fn transfer(&self, at: usize) -> Transfer<'a> {
        let matches_rows = self.mode.adds() || self.pinned.contains(&at);
        Transfer::new(&self.survey.blueprint, &self.tables()[at], matches_rows)
    }

    /// Whether some of these tables refer to one another, or to themselves.
    fn are_tangled(&self, tables: &HashSet<usize>) -> bool {
        self.links.iter().any(|(child, parent)| tables.contains(child) && tables.contains(parent))
    }

    async fn load(&self, session: &Session, tables: HashSet<usize>, counts: &mut Counts) -> Result<()> {
        let mut steps = Vec::new();
        let are_tangled = self.are_tangled(&tables);
        for at in tables {
            let transfer = self.transfer(at);
            let is_pinned = self.pinned.contains(&at);
            if self.truncated.contains(&at) && !are_tangled && self.rows[self.tables()[at].load] >= MANY_ROWS {
                let relayed = transfer
                    .relay(session, self.spare)
                    .await
                    .map_err(|error| error.in_table(&self.tables()[at].table.name))?;
                if let Some(rows) = relayed {
                    counts.insert((at, Verb::Insert), rows);
                    continue;
                }
            }
            let of_table = match transfer.upsert().filter(|_| self.mode == Mode::Merge && !are_tangled) {
                Some(upsert) => vec![(Verb::Upsert, Some(upsert))],
                None => vec![
                    (Verb::Delete, is_pinned.then(|| transfer.delete_missing())),
                    (Verb::Update, transfer.update(is_pinned).filter(|_| self.mode.updates() || is_pinned)),
                    (Verb::Insert, (self.mode != Mode::Update).then(|| transfer.insert_new())),
                    (Verb::Count, (self.mode == Mode::Update).then(|| transfer.count_matches())),
                ],
            };
            steps.extend(of_table.into_iter().filter_map(|(verb, sql)| Some((at, verb, sql?))));
        }
        self.execute(session, steps, counts).await
    }

    /// Steps on tangled tables run as one statement, at the end of which the keys are checked.
    async fn execute(&self, session: &Session, mut steps: Vec<Statement>, counts: &mut Counts) -> Result<()> {
        steps.sort();
        let is_one = steps.len() > 1 && self.are_tangled(&steps.iter().map(|(at, ..)| *at).collect());
        let (together, alone): (Vec<_>, Vec<_>) =
            steps.into_iter().partition(|(_, verb, _)| is_one && *verb != Verb::Count);
        if !together.is_empty() {
            let part = |((.., sql), n): (&Statement, usize)| {
                (format!("s{n} AS ({sql} RETURNING 1)"), format!("(SELECT count(*) FROM s{n})"))
            };
            let (parts, results): (Vec<_>, Vec<_>) = together.iter().zip(0..).map(part).unzip();
            let query = format!("WITH {} SELECT to_json(ARRAY[{}])", parts.join(", "), results.join(", "));
            let results: Vec<u64> = session.json(&query).await?;
            counts.extend(together.iter().map(|(at, verb, _)| (*at, *verb)).zip(results));
        }
        for (at, verb, sql) in alone {
            let count = if verb >= Verb::Upsert { session.json(&sql).await } else { session.change(&sql).await };
            counts.insert((at, verb), count.map_err(|error| error.in_table(&self.tables()[at].table.name))?);
        }
        Ok(())
    }
}

/// It waits long for one table only while it holds no other, as the server might end someone else's transaction to
/// break a deadlock.
async fn lock_all(session: &Session, mut locks: Steps) -> Result<()> {
    const TRIES: usize = 20;
    let patience: String = session.json("SELECT to_json(current_setting('lock_timeout'))").await?;
    for _ in 0..if locks.len() > 1 { TRIES } else { 0 } {
        session.run("SAVEPOINT unlocked").await?;
        session.run_all(locks[..1].to_vec()).await?;
        session.run(SHORT_WAIT).await?;
        let outcomes: Vec<_> = session.outcomes(locks[1..].to_vec()).collect().await;
        let Some(busy) = outcomes.iter().position(|(_, outcome)| outcome.is_err()) else {
            return session.run(&format!("RELEASE unlocked; SET LOCAL lock_timeout = {}", literal(&patience))).await;
        };
        session.run("ROLLBACK TO unlocked; RELEASE unlocked").await?;
        locks.swap(0, busy + 1);
    }
    session.run_all(locks).await
}

async fn run(session: &Session, purpose: &str, statements: impl Iterator<Item = String>) -> Result<()> {
    session.run_all(statements.map(|sql| (purpose.into(), sql)).collect()).await
}
