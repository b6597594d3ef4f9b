//! The audit log, which records who read or changed what. It contains names, but never cell values.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Conditions, Store, select, to_json};
use crate::access::User;
use crate::app::now;
use crate::reply::{Page, Paging, Result};

const WITH_NUMBER: &str = "json_set(body, '$.number', seq)";

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = AuditEntry)]
pub struct Entry {
    /// The entry's number. Numbers start at 1 and have no gaps.
    pub number: i64,
    time: String,
    user_name: String,
    /// The client's IP address. Entries written by a job have none.
    address: Option<String>,
    action: String,
    kind: String,
    name: String,
    /// Details of the action. For an action on rows, they list the tables and their columns.
    details: Value,
}

pub fn audit(db: &Connection, user: &User, action: &str, (kind, name): (&str, &str), details: Value) -> Result<()> {
    let user_name = user.name.clone();
    let address = user.address.map(|address| address.to_string());
    let entry = Entry {
        number: 0,
        time: now(),
        user_name,
        address,
        action: action.into(),
        kind: kind.into(),
        name: name.into(),
        details,
    };
    db.execute("INSERT INTO audit (body) VALUES (?)", [to_json(&entry)?])?;
    Ok(())
}

impl Store {
    pub fn audit(&self, user: &User, action: &str, subject: (&str, &str), details: Value) -> Result<()> {
        self.write(|db| audit(db, user, action, subject, details))
    }

    pub fn audit_page(&self, paging: &Paging) -> Result<Page<Entry>> {
        self.page(WITH_NUMBER, "audit", &Conditions::default().searching("body", paging), "DESC", paging)
    }

    /// Returns up to 500 entries that follow the entry with this number.
    pub fn audit_after(&self, number: i64) -> Result<Vec<Entry>> {
        select(
            &self.reader(),
            &format!("SELECT {WITH_NUMBER} FROM audit WHERE seq > ? ORDER BY seq LIMIT 500"),
            [number],
        )
    }
}
