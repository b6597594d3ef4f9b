//! Submits flows on a schedule.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use veilflow_engine::arrow::array::timezone::Tz;

use super::{Notification, Task, notify, submit_flow};
use crate::access::{Role, User};
use crate::app::{App, now, time_text};
use crate::reply::{ApiError, Result};
use crate::store::{Item, Kind, Level, Status, put, select};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub flow_id: String,
    /// A cron expression with five fields, or with six if the first is the seconds.
    #[schema(example = "30 2 * * *")]
    cron: String,
    /// The time zone of the cron expression. The default is UTC.
    #[schema(example = "Europe/Lisbon")]
    time_zone: Option<String>,
    #[serde(default)]
    paused: bool,
    #[serde(flatten)]
    task_options: Task,
    #[serde(default)]
    #[schema(read_only)]
    next_run: Option<String>,
}

impl Kind for Schedule {
    const KIND: &'static str = "schedule";
}

impl Schedule {
    /// Sets `next_run` to the first occurrence after the current time, or clears it if the schedule is paused.
    pub fn with_next_run(self) -> Result<Self> {
        let invalid = |cause: &dyn std::fmt::Display| {
            ApiError::bad_request(
                format!("the cron expression is not understood: {cause}"),
                "write one such as `30 2 * * *`, for 02:30 each day",
            )
        };
        let zone = self.time_zone.as_deref().unwrap_or("UTC").parse::<Tz>();
        let zone =
            zone.map_err(|_| ApiError::bad_request("the time zone is not known", "write one such as Europe/Lisbon"))?;
        let cron = self.cron.parse::<croner::Cron>().map_err(|cause| invalid(&cause))?;
        let now = chrono::SubsecRound::trunc_subsecs(chrono::Utc::now(), 0).with_timezone(&zone);
        let next = cron.find_next_occurrence(&now, false).map_err(|cause| invalid(&cause))?;
        Ok(Self { next_run: (!self.paused).then(|| time_text(next.to_utc())), ..self })
    }
}

pub fn pause_schedules(db: &rusqlite::Connection, owner: &str) -> Result<()> {
    const OWNED: &str = "SELECT body FROM item WHERE kind = 'schedule' AND owner = ? AND NOT body ->> 'paused'";
    select::<Item<Schedule>>(db, OWNED, [owner])?.into_iter().try_for_each(|schedule| {
        let paused = Schedule { paused: true, next_run: None, ..schedule.body };
        put(db, &Item { revision: schedule.revision + 1, body: paused, ..schedule })
    })
}

fn fire(app: &Arc<App>, schedule: &Item<Schedule>) -> Result<()> {
    // A flow that takes longer than its interval must not fill the queue.
    if app.store.last_run(&schedule.body.flow_id)?.is_some_and(|run| run.status == Status::Submitted) {
        return Ok(());
    }
    let user = User::find(&app.store, &schedule.user_id, None)?
        .ok_or_else(|| ApiError::not_found("user", &schedule.user_name))?;
    user.require_role(Role::Editor)?;
    submit_flow(app, &user, &schedule.body.flow_id, schedule.body.task_options.clone()).map(drop)
}

/// Submits the flows whose schedules are due. A schedule that was missed while the server was down fires once.
pub fn fire_due(app: &Arc<App>) -> Result<()> {
    const DUE: &str = "SELECT body FROM item WHERE kind = 'schedule' AND body ->> 'next_run' <= ?";
    if select::<Item<Schedule>>(&app.store.reader(), DUE, [now()])?.is_empty() {
        return Ok(());
    }
    let due = app.store.write(|db| {
        let mut due = select::<Item<Schedule>>(db, DUE, [now()])?;
        for schedule in &mut due {
            schedule.body =
                schedule.body.clone().with_next_run().unwrap_or(Schedule { next_run: None, ..schedule.body.clone() });
            put(db, schedule)?;
        }
        Ok(due)
    })?;
    for schedule in due {
        if let Err(error) = fire(app, &schedule) {
            let title = format!("{} could not start", schedule.name);
            let notification = Notification { level: Level::Error, submission_id: None };
            app.store.write(|db| {
                notify(db, (&schedule.user_id, &schedule.user_name), title, error.envelope.message, notification)
            })?;
        }
    }
    Ok(())
}
