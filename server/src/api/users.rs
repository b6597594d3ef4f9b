//! Routes with which admins manage accounts.

use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::access::{Account, Admin, Profile, Role, User, hash_password};
use crate::app::{App, Shared};
use crate::jobs::pause_schedules;
use crate::reply::{ApiError, Body, Done, Page, Paging, Reply, Result, created, done, reply};
use crate::store::{Draft, Item, Kind, new_id};

pub fn routes() -> super::Routes {
    super::paths![[list, create], [update, remove]]
}

#[derive(Serialize, ToSchema)]
struct UserView {
    id: String,
    name: String,
    #[serde(flatten)]
    profile: Profile,
    uses_sso: bool,
    created_at: String,
    revision: u32,
}

#[derive(Deserialize, ToSchema)]
struct UserDraft {
    name: String,
    /// The password is required for a new user. If an update omits it, it is unchanged.
    password: Option<String>,
    /// The revision that an update is based on. If the user has changed since, the update is refused with status 409.
    revision: Option<u32>,
    #[serde(flatten)]
    profile: Profile,
}

/// Creates an account. The account is its own owner, so that its user can update it.
pub fn add(app: &App, by: &User, name: String, account: Account) -> Result<String> {
    let id = new_id();
    let profile = json!(account.profile);
    let owner = User { id: id.clone(), ..by.clone() };
    let item = app.store.create(&owner, Draft { id: Some(id), ..Draft::named(name, account) })?;
    app.store.audit(by, "grant", (Account::KIND, &item.name), profile).map(|()| item.id)
}

/// List users
#[utoipa::path(get, path = "/users", params(Paging), responses((status = 200, body = Reply<Page<UserView>>)))]
async fn list(_user: Admin, State(app): Shared, Query(paging): Query<Paging>) -> Result<Reply<Page<UserView>>> {
    reply(app.store.list::<Account>(None, &[], &paging)?.try_map(
        |Item { id, name, body, created_at, revision, .. }| {
            Ok(UserView { id, name, profile: body.profile, uses_sso: body.subject.is_some(), created_at, revision })
        },
    )?)
}

/// Add a user
#[utoipa::path(post, path = "/users", request_body = UserDraft, responses((status = 201, body = Done)))]
async fn create(Admin(admin): Admin, State(app): Shared, Body(draft): Body<UserDraft>) -> Result<Done> {
    let password_hash = Some(hash_password(&draft.password.unwrap_or_default())?);
    created(
        add(
            &app,
            &admin,
            draft.name.trim().into(),
            Account { profile: draft.profile, password_hash, ..Account::default() },
        )?,
        "OPTTC0001I",
    )
}

/// Ends the user's sessions and API tokens.
fn remove_tokens(db: &rusqlite::Connection, user: &str) -> Result<()> {
    db.execute("DELETE FROM token WHERE user_id = ?", [user])?;
    db.execute("DELETE FROM item WHERE owner = ? AND kind = 'token'", [user])?;
    Ok(())
}

fn would_lock_out() -> ApiError {
    ApiError::conflict("an admin cannot remove, disable or demote itself", "have another admin do it")
}

/// Update a user
///
/// A new password ends the user's sessions and API tokens. A user who may no longer run flows has their schedules paused.
#[utoipa::path(put, path = "/users/{id}", request_body = UserDraft, responses((status = 200, body = Done)))]
async fn update(
    Admin(admin): Admin,
    State(app): Shared,
    Path(id): Path<String>,
    Body(draft): Body<UserDraft>,
) -> Result<Done> {
    let old = app.store.owned::<Account>(&admin, &id)?;
    let UserDraft { name, password, revision, profile } = draft;
    if old.id == admin.id && (profile.disabled || profile.role != Role::Admin) {
        return Err(would_lock_out());
    } else if password.is_some() && old.body.subject.is_some() {
        return Err(ApiError::bad_request(
            "this user logs in by single sign-on, which a password would get around",
            "leave it out",
        ));
    }
    let granted = json!(profile);
    let new_hash = password.as_deref().map(hash_password).transpose()?;
    let account = Account { profile, password_hash: new_hash.or(old.body.password_hash), ..old.body };
    let item = app.store.update(&admin, &old.id, Draft { revision, ..Draft::named(name.trim(), account) })?;
    app.store.audit(&admin, "grant", (Account::KIND, &item.name), granted)?;
    app.store.write(|db| {
        // An admin resets a password when an account may be in the wrong hands, and those may have made a token.
        password.iter().try_for_each(|_| remove_tokens(db, &item.id))?;
        let may_run = !item.body.profile.disabled && item.body.profile.role != Role::Viewer;
        if may_run { Ok(()) } else { pause_schedules(db, &item.id) }
    })?;
    done()
}

/// Remove a user
///
/// The items that the user saved are kept, and admins can still see them.
#[utoipa::path(delete, path = "/users/{id}", responses((status = 200, body = Done)))]
async fn remove(Admin(admin): Admin, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    app.store.remove_with::<Account>(&admin, &id, |db, account| {
        remove_tokens(db, &account.id)?;
        pause_schedules(db, &account.id)?;
        db.execute("DELETE FROM item WHERE owner = ? AND kind = 'notification'", [&account.id])?;
        if account.id == admin.id { Err(would_lock_out()) } else { Ok(()) }
    })?;
    done()
}
