//! Gives a rebuilt object the owner and the grants of the old one, and a new object its schema's default privileges.

use std::collections::BTreeSet;

use serde::Deserialize;
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{Definition, DefinitionKind, Result};

use crate::connect::Session;

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Grant {
    privilege: String,
    column: Option<String>,
    grantee: String,
    is_grantable: bool,
}

#[derive(Deserialize)]
pub struct Privileges {
    pub id: String,
    identity: String,
    keyword: String,
    pub owner: String,
    /// Whether this role is the owner, or a member of it.
    pub is_owned: bool,
    /// The grants to roles other than the owner.
    grants: BTreeSet<Grant>,
    /// The grants that the object would have got if it had been created in its schema, and not moved there.
    default_grants: BTreeSet<Grant>,
    columns: Vec<String>,
    belongs_to_column: bool,
    /// A publication that lists the table.
    pub publication: Option<String>,
}

pub fn has_privileges(definition: &Definition) -> bool {
    use DefinitionKind::*;
    matches!(
        definition.kind,
        Type | Domain | Function | Aggregate | Sequence | Table | Partition | Identity | View | MaterializedView
    )
}

/// Objects that do not exist are left out.
pub async fn read(session: &Session, ids: impl Iterator<Item = String>) -> Result<Vec<Privileges>> {
    let ids = format!("ARRAY[{}]", ids.map(|id| literal(&id)).joined(", "));
    session.json(&include_str!("privileges.sql").replace("$IDS", &ids)).await
}

pub async fn any_schema_has_defaults(session: &Session) -> Result<bool> {
    session.json("SELECT to_json(EXISTS (SELECT FROM pg_default_acl WHERE defaclnamespace <> 0))").await
}

impl Privileges {
    /// The statements that give a new object the privileges of `old`, or else the default ones.
    pub fn statements(&self, old: Option<&Self>) -> Vec<String> {
        let object = format!("{} {}", self.keyword, self.identity);
        let clause = |grant: &Grant| {
            let column = grant.column.as_ref().map(|name| format!(" ({})", quote(name))).unwrap_or_default();
            format!("{}{column} ON {object}", grant.privilege)
        };
        let revoked = old.into_iter().flat_map(|old| self.grants.difference(&old.grants));
        let revokes = revoked.map(|grant| format!("REVOKE {} FROM {}", clause(grant), grant.grantee));
        // A column's sequence changes its owner with the table.
        let new_owner = old.filter(|old| old.owner != self.owner && !self.belongs_to_column);
        let granted = old.map_or(&self.default_grants, |old| &old.grants).difference(&self.grants);
        let grants = granted.filter(|grant| grant.column.iter().all(|name| self.columns.contains(name))).map(|grant| {
            let option = if grant.is_grantable { " WITH GRANT OPTION" } else { "" };
            format!("GRANT {} TO {}{option}", clause(grant), grant.grantee)
        });
        revokes.chain(new_owner.map(|old| format!("ALTER {object} OWNER TO {}", old.owner))).chain(grants).collect()
    }
}
