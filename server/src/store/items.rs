//! The items that users save. Reads check visibility, and changes check ownership and are audited.

use rusqlite::{Connection, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::{Conditions, Store, audit, select, to_json};
use crate::access::User;
use crate::app::now;
use crate::reply::{ApiError, Page, Paging, Result};

const MAX_NAME_CHARS: usize = 200;

pub trait Kind: Serialize + DeserializeOwned {
    const KIND: &'static str;
    /// Whether names are unique. If they are, a name is accepted wherever an id is expected.
    const HAS_UNIQUE_NAME: bool = false;
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Item<T> {
    pub id: String,
    pub name: String,
    pub description: String,
    /// The id of the user who owns the item.
    pub user_id: String,
    pub user_name: String,
    /// Whether all users may see the item. Only its owner and admins may change or run it.
    pub shared: bool,
    pub created_at: String,
    pub last_updated: String,
    pub revision: u32,
    #[serde(flatten)]
    pub body: T,
}

#[derive(Deserialize, ToSchema)]
pub struct Draft<T> {
    pub id: Option<String>,
    pub name: String,
    pub description: Option<String>,
    /// Whether all users may see the item. If omitted, a new item is private and an existing one keeps its setting.
    pub shared: Option<bool>,
    /// The revision that an update is based on. If the item has changed since, the update is refused with status 409.
    pub revision: Option<u32>,
    #[serde(flatten)]
    pub body: T,
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

impl<T> Draft<T> {
    pub fn named(name: impl Into<String>, body: T) -> Self {
        Self { id: None, name: name.into(), description: None, shared: None, revision: None, body }
    }

    pub fn by(self, user: &User) -> Item<T> {
        Item {
            id: self.id.filter(|id| !id.is_empty()).unwrap_or_else(new_id),
            name: self.name,
            description: self.description.unwrap_or_default(),
            user_id: user.id.clone(),
            user_name: user.name.clone(),
            shared: self.shared.unwrap_or(false),
            created_at: now(),
            last_updated: now(),
            revision: 1,
            body: self.body,
        }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> Result<U>) -> Result<Draft<U>> {
        let Self { id, name, description, shared, revision, body } = self;
        Ok(Draft { id, name, description, shared, revision, body: change(body)? })
    }
}

impl<T> Item<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Item<U> {
        let Self { id, name, description, user_id, user_name, shared, created_at, last_updated, revision, body } = self;
        Item {
            id,
            name,
            description,
            user_id,
            user_name,
            shared,
            created_at,
            last_updated,
            revision,
            body: change(body),
        }
    }
}

fn get<T: Kind>(db: &Connection, key: &str) -> Result<Option<Item<T>>> {
    let sql = "SELECT body FROM item WHERE kind = ?1 AND id = ?2 UNION ALL SELECT body FROM item WHERE ?3 AND kind = ?1 AND name = ?2 LIMIT 1";
    Ok(select(db, sql, params![T::KIND, key, T::HAS_UNIQUE_NAME])?.pop())
}

/// Inserts or replaces an item, without checking permissions.
pub fn put<T: Kind>(db: &Connection, item: &Item<T>) -> Result<()> {
    let sql = "INSERT INTO item (kind, id, name, owner, shared, body) VALUES (?, ?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET name = ?3, owner = ?4, shared = ?5, body = ?6";
    db.execute(sql, params![T::KIND, item.id, item.name, item.user_id, item.shared, to_json(item)?])?;
    Ok(())
}

/// Validates an item's id and name. A name must not be another item's id, or the wrong item could be run.
fn check_names<T: Kind>(db: &Connection, item: &Item<T>, is_new: bool) -> Result<()> {
    for identifier in [&item.id, &item.name] {
        if identifier.trim().is_empty()
            || identifier.chars().count() > MAX_NAME_CHARS
            || identifier.contains(char::is_control)
        {
            return Err(ApiError::bad_request(
                format!("the {} has no usable name or id", T::KIND),
                "write one line of 1 to 200 characters",
            ));
        } else if (T::HAS_UNIQUE_NAME || *identifier == item.id)
            && get::<T>(db, identifier)?.is_some_and(|existing| is_new || existing.id != item.id)
        {
            return Err(ApiError::conflict(
                format!("there is already a {} `{identifier}`", T::KIND),
                "choose another name, or update that one",
            ));
        }
    }
    Ok(())
}

impl Store {
    /// Looks up an item without checking permissions.
    pub fn get<T: Kind>(&self, key: &str) -> Result<Option<Item<T>>> {
        get(&self.reader(), key)
    }

    pub fn visible<T: Kind>(&self, user: &User, key: &str) -> Result<Item<T>> {
        let item = self.get::<T>(key)?.ok_or_else(|| ApiError::not_found(T::KIND, key))?;
        if item.shared || user.owns(&item) {
            return Ok(item);
        }
        Err(ApiError::forbidden(format!("the {} `{key}` is another user's", T::KIND), "ask its owner to share it"))
    }

    pub fn owned<T: Kind>(&self, user: &User, key: &str) -> Result<Item<T>> {
        let refused =
            || ApiError::forbidden(format!("the {} `{key}` is another user's", T::KIND), "make a copy of your own");
        Some(self.visible(user, key)?).filter(|stored| user.owns(stored)).ok_or_else(refused)
    }

    /// Lists items, newest first. Each entry of `fields` that has a value is an equality filter. If `user` is `None`,
    /// visibility is not checked.
    pub fn list<T: Kind>(
        &self,
        user: Option<&User>,
        fields: &[(&str, Option<&str>)],
        paging: &Paging,
    ) -> Result<Page<Item<T>>> {
        let mut conditions = Conditions::default().and("kind = ?", Some(T::KIND)).searching("name", paging);
        conditions =
            conditions.and("(shared OR owner = ?)", user.filter(|user| !user.is_admin()).map(|user| user.id.clone()));
        for (field, value) in fields {
            conditions = conditions.and(format!("body ->> '{field}' = ?"), value.map(String::from));
        }
        self.page("body", "item", &conditions, "DESC", paging)
    }

    pub fn all<T: Kind>(&self, user: Option<&User>) -> Result<Vec<Item<T>>> {
        Ok(self.list(user, &[], &Paging::ALL)?.resources)
    }

    pub fn create<T: Kind>(&self, user: &User, draft: Draft<T>) -> Result<Item<T>> {
        let item = draft.by(user);
        self.write(|db| {
            check_names(db, &item, true)?;
            put(db, &item)?;
            audit(db, user, "create", (T::KIND, &item.name), json!({"id": item.id}))
        })?;
        Ok(item)
    }

    pub fn update<T: Kind>(&self, user: &User, key: &str, draft: Draft<T>) -> Result<Item<T>> {
        let old = self.owned::<T>(user, key)?;
        let based_on = draft.revision.unwrap_or(old.revision);
        let description = draft.description.unwrap_or(old.description);
        let shared = draft.shared.unwrap_or(old.shared);
        let item = Item {
            name: draft.name,
            description,
            shared,
            last_updated: now(),
            revision: old.revision + 1,
            body: draft.body,
            ..old
        };
        self.write(|db| {
            if get::<T>(db, &item.id)?.is_none_or(|stored| stored.revision != based_on) {
                let message = format!("the {} `{}` has changed since it was read", T::KIND, item.name);
                return Err(ApiError::conflict(message, "read it again, and repeat your change"));
            }
            check_names(db, &item, false)?;
            put(db, &item)?;
            audit(
                db,
                user,
                "update",
                (T::KIND, &item.name),
                json!({"id": item.id, "revision": item.revision, "shared": shared}),
            )
        })?;
        Ok(item)
    }

    pub fn remove<T: Kind>(&self, user: &User, key: &str) -> Result<()> {
        self.remove_with::<T>(user, key, |_, _| Ok(()))
    }

    /// Removes an item. `also` runs in the same transaction, to delete dependent rows or to refuse the removal.
    pub fn remove_with<T: Kind>(
        &self,
        user: &User,
        key: &str,
        also: impl FnOnce(&Connection, &Item<T>) -> Result<()>,
    ) -> Result<()> {
        let item = self.owned::<T>(user, key)?;
        self.write(|db| {
            also(db, &item)?;
            db.execute("DELETE FROM item WHERE kind = ? AND id = ?", [T::KIND, &item.id])?;
            audit(db, user, "delete", (T::KIND, &item.name), json!({"id": item.id}))
        })
    }
}
