//! Runs, with their logs.

use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Conditions, Store, select, to_json};
use crate::access::User;
use crate::app::now;
use crate::reply::{ApiError, Page, Paging, Problem, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    /// The run is waiting in the queue.
    #[default]
    Submitted,
    Running,
    Finished,
    Failed,
    Killed,
}

impl Status {
    pub fn word(self) -> String {
        format!("{self:?}").to_uppercase()
    }

    pub fn is_final(self) -> bool {
        !matches!(self, Self::Submitted | Self::Running)
    }
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub submission_id: String,
    /// This always equals `submission_id`.
    pub spark_app_id: String,
    /// The job's id. For a job that runs a flow, it equals the flow's id.
    pub job_id: String,
    pub job_name: String,
    /// The task: `run`, `archive`, `replicate`, `catch_up`, `remove_replica`, `restore`, `delete` or `compare`.
    pub task: String,
    pub status: Status,
    /// The id of the user who submitted the run.
    pub user_id: String,
    pub user_name: String,
    pub submitted_at: String,
    pub start_time: Option<String>,
    pub end_time: Option<String>,
    pub duration_ms: Option<u64>,
    pub rows: Option<u64>,
    /// The errors that made the run fail.
    pub errors: Vec<Problem>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    pub job_id: Option<String>,
    pub status: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Info,
    Warning,
    Error,
}

impl Level {
    pub fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = LogLine)]
pub struct Line {
    pub time: String,
    pub level: Level,
    pub text: String,
}

pub fn save_run(db: &Connection, run: &Run) -> Result<()> {
    let sql = "UPDATE run SET status = ?, ended = ?, body = ? WHERE id = ?";
    db.execute(sql, params![run.status.word(), run.end_time, to_json(run)?, run.submission_id])?;
    Ok(())
}

pub fn log(db: &Connection, run: &str, level: Level, text: &str) -> Result<()> {
    db.prepare_cached("INSERT INTO log (run, time, level, text) VALUES (?, ?, ?, ?)")?.execute([
        run,
        &now(),
        &level.word(),
        text,
    ])?;
    Ok(())
}

impl Run {
    /// Assigns the run's id, and inserts the run.
    pub fn add(&mut self, db: &Connection) -> Result<()> {
        let last = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'run'";
        let number = db.query_row(last, [], |row| row.get::<_, i64>(0))? + 1;
        self.submission_id = format!("driver-{}-{number:04}", chrono::Utc::now().format("%Y%m%d%H%M%S"));
        self.spark_app_id = self.submission_id.clone();
        self.submitted_at = now();
        db.execute(
            "INSERT INTO run (id, job_id, status, body) VALUES (?, ?, '', '')",
            [&self.submission_id, &self.job_id],
        )?;
        save_run(db, self)
    }

    pub fn set_part(&self, db: &Connection, part: &str, value: &impl Serialize) -> Result<()> {
        db.execute("REPLACE INTO run_part VALUES (?, ?, ?)", [&self.submission_id, part, &to_json(value)?])?;
        Ok(())
    }
}

impl Store {
    /// Looks up a run without checking permissions.
    pub fn run(&self, id: &str) -> Result<Run> {
        select(&self.reader(), "SELECT body FROM run WHERE id = ?", [id])?
            .pop()
            .ok_or_else(|| ApiError::not_found("run", id))
    }

    pub fn last_run(&self, job: &str) -> Result<Option<Run>> {
        Ok(select(&self.reader(), "SELECT body FROM run WHERE job_id = ? ORDER BY seq DESC LIMIT 1", [job])?.pop())
    }

    pub fn part<T: DeserializeOwned>(&self, run: &str, part: &str) -> Result<Option<T>> {
        Ok(select(&self.reader(), "SELECT body FROM run_part WHERE run = ? AND part = ?", [run, part])?.pop())
    }

    /// Lists the runs of the jobs that the user may see, newest first.
    pub fn runs(&self, user: Option<&User>, filter: &RunFilter, paging: &Paging) -> Result<Page<Run>> {
        let visible = "job_id IN (SELECT id FROM item WHERE kind = 'job' AND (shared OR owner = ?))";
        let name_matches = "job_id IN (SELECT id FROM item WHERE kind = 'job' AND instr(lower(name), lower(?)))";
        let conditions = Conditions::default()
            .and(visible, user.filter(|user| !user.is_admin()).map(|user| user.id.clone()))
            .and(name_matches, paging.search_name.clone().filter(|search| !search.is_empty()))
            .and("job_id = ?", filter.job_id.clone())
            .and("status = ?", filter.status.map(Status::word));
        self.page("body", "run", &conditions, "DESC", paging)
    }

    pub fn count_runs(&self, status: Status) -> Result<i64> {
        Ok(self.reader().query_row("SELECT count(*) FROM run WHERE status = ?", [status.word()], |row| row.get(0))?)
    }

    pub fn log_page(&self, run: &str, level: Option<Level>, paging: &Paging) -> Result<Page<Line>> {
        let conditions =
            Conditions::default().and("run = ?", Some(run.to_owned())).and("level = ?", level.map(Level::word));
        self.page(
            "json_object('time', time, 'level', level, 'text', text)",
            "log",
            &conditions.searching("text", paging),
            "ASC",
            paging,
        )
    }

    pub fn whole_log(&self, run: &str) -> Result<Vec<Line>> {
        let sql = "SELECT json_object('time', time, 'level', level, 'text', text) FROM log WHERE run = ? ORDER BY seq";
        select(&self.reader(), sql, [run])
    }

    /// Returns the id and the stored size in bytes of each run that ended before a time, oldest first.
    pub fn ended_runs(&self, before: &str) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT json_array(id, octet_length(body)
                       + (SELECT coalesce(sum(octet_length(body)), 0) FROM run_part WHERE run = run.id)
                       + (SELECT coalesce(sum(octet_length(text)), 0) FROM log WHERE run = run.id))
                   FROM run WHERE ended < ? ORDER BY ended";
        select(&self.reader(), sql, [before])
    }

    /// Deletes runs in short transactions, so that other writers are not blocked for long.
    pub fn remove_runs(&self, runs: &[(String, u64)], batch: usize) -> Result<()> {
        for chunk in runs.chunks(batch.max(1)) {
            self.write(|db| {
                chunk.iter().try_for_each(|(id, _)| Ok(db.execute("DELETE FROM run WHERE id = ?", [id]).map(drop)?))
            })?;
        }
        self.shrink()
    }
}
