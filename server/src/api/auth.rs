//! Routes for logging in and out, and for API tokens.

use std::net::SocketAddr;

use axum::Form;
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::http::StatusCode;
use chrono::TimeDelta;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::access::{
    Account, Authenticated, Right, Role, User, Viewer, end_sessions, hash_password, issue_token, token_hash,
    token_owner, unauthorised,
};
use crate::app::{Shared, time_text};
use crate::reply::{ApiError, Body, Done, Page, Paging, Reply, Result, done, reply};
use crate::store::{Draft, Item, Kind, audit, new_id};

const ACCESS_SECONDS: i64 = 900;
const REFRESH_SECONDS: i64 = 1800;

pub fn routes() -> super::Routes {
    super::paths![[log_in], [refresh], [log_out], [user_info], [change_password], [tokens, add_token], [remove_token]]
}

#[derive(Deserialize, ToSchema)]
struct Login {
    username: String,
    password: String,
}

#[derive(Deserialize, ToSchema)]
struct Refresh {
    refresh_token: String,
}

#[derive(Serialize, ToSchema)]
struct Tokens {
    access_token: String,
    /// A refresh token can be used only once.
    refresh_token: String,
    expires_in_sec: i64,
    refresh_expires_in_sec: i64,
}

fn issue(db: &Connection, user: &User, session: &str) -> Result<Tokens> {
    Ok(Tokens {
        access_token: issue_token(db, "access", &user.id, session, TimeDelta::seconds(ACCESS_SECONDS))?,
        refresh_token: issue_token(db, "refresh", &user.id, session, TimeDelta::seconds(REFRESH_SECONDS))?,
        expires_in_sec: ACCESS_SECONDS,
        refresh_expires_in_sec: REFRESH_SECONDS,
    })
}

/// Log in with a password
#[utoipa::path(post, path = "/auth/token", security(()), request_body(content = Login, content_type = "application/x-www-form-urlencoded"),
    responses((status = 201, body = Reply<Tokens>)))]
async fn log_in(
    State(app): Shared,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    Form(login): Form<Login>,
) -> Result<Reply<Tokens>> {
    let address = Some(client.ip());
    let name = login.username.trim();
    let user = User::find(&app.store, name, address)?.unwrap_or_else(|| User::without_account(name, address));
    if !app.login_limiter.check_password(&user, login.password).await? {
        // An unknown name is not logged, because it may be a password that was typed into the wrong field.
        let known = if user.id.is_empty() { User::without_account("(unknown)", address) } else { user };
        app.store.audit(&known, "fail_login", (Account::KIND, &known.name), Value::Null)?;
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the name or the password is wrong",
            "try again, or ask an admin",
        ));
    }
    let tokens = app.store.write(|db| {
        audit(db, &user, "log_in", (Account::KIND, &user.name), Value::Null)?;
        issue(db, &user, &new_id())
    })?;
    Ok(reply(tokens)?.created("OPTTC0501I"))
}

/// Exchange a refresh token for new tokens
#[utoipa::path(post, path = "/auth/token/refresh", security(()), request_body(content = Refresh, content_type = "application/x-www-form-urlencoded"),
    responses((status = 200, body = Reply<Tokens>)))]
async fn refresh(State(app): Shared, Form(form): Form<Refresh>) -> Result<Reply<Tokens>> {
    let invalid_token = || unauthorised("the refresh token is wrong, used or expired");
    reply(app.store.write(|db| {
        let (user, session) = token_owner(db, "refresh", &form.refresh_token)?.ok_or_else(invalid_token)?;
        db.execute("DELETE FROM token WHERE hash = ?", [token_hash(&form.refresh_token)])?;
        issue(db, &User::find(&app.store, &user, None)?.ok_or_else(invalid_token)?, &session)
    })?)
}

/// End a session
#[utoipa::path(post, path = "/auth/logout", security(()), request_body(content = Refresh, content_type = "application/x-www-form-urlencoded"),
    responses((status = 204)))]
async fn log_out(State(app): Shared, Form(form): Form<Refresh>) -> Result<StatusCode> {
    let sql = "DELETE FROM token WHERE session IN (SELECT session FROM token WHERE hash = ? AND kind = 'refresh')";
    app.store.write(|db| Ok(db.execute(sql, [token_hash(&form.refresh_token)])?))?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
struct UserInfo {
    sub: String,
    preferred_username: String,
    name: String,
    given_name: String,
    family_name: String,
    email: String,
    role: Role,
    rights: Vec<Right>,
    has_password: bool,
    /// Whether the user has a one-time password. If so, other routes are refused until `auth/password` changes it.
    must_change_password: bool,
}

/// Get the user that the token belongs to
#[utoipa::path(get, path = "/auth/userinfo", responses((status = 200, body = Reply<UserInfo>)))]
async fn user_info(Authenticated(User { id, name, account, .. }): Authenticated) -> Result<Reply<UserInfo>> {
    reply(UserInfo {
        sub: id,
        preferred_username: name.clone(),
        given_name: name.clone(),
        family_name: String::new(),
        name,
        email: account.profile.email,
        role: account.profile.role,
        rights: account.profile.rights,
        has_password: account.password_hash.is_some(),
        must_change_password: account.must_change_password,
    })
}

#[derive(Deserialize, ToSchema)]
struct PasswordChange {
    old_password: String,
    new_password: String,
}

/// Change your password
///
/// This ends all your sessions, and starts a new one.
#[utoipa::path(put, path = "/auth/password", request_body = PasswordChange, responses((status = 200, body = Reply<Tokens>)))]
async fn change_password(
    Authenticated(user): Authenticated,
    State(app): Shared,
    Body(change): Body<PasswordChange>,
) -> Result<Reply<Tokens>> {
    if !app.login_limiter.check_password(&user, change.old_password).await? {
        return Err(ApiError::bad_request("the old password is wrong", "try again, or ask an admin"));
    }
    let account = Account {
        password_hash: Some(hash_password(&change.new_password)?),
        must_change_password: false,
        ..user.account.clone()
    };
    app.store.update(&user, &user.id, Draft::named(&user.name, account))?;
    reply(app.store.write(|db| end_sessions(db, &user.id).and_then(|()| issue(db, &user, &new_id())))?)
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ApiToken {
    expires_at: String,
}

impl Kind for ApiToken {
    const KIND: &'static str = "token";
}

#[derive(Deserialize, ToSchema)]
struct TokenRequest {
    name: String,
    /// The number of days for which the token is valid. The default is 365.
    days: Option<u16>,
}

#[derive(Serialize, ToSchema)]
struct NewToken {
    id: String,
    /// The token is returned only in this response.
    token: String,
}

/// List API tokens
#[utoipa::path(get, path = "/auth/tokens", params(Paging), responses((status = 200, body = Reply<Page<Item<ApiToken>>>)))]
async fn tokens(
    Viewer(user): Viewer,
    State(app): Shared,
    Query(paging): Query<Paging>,
) -> Result<Reply<Page<Item<ApiToken>>>> {
    reply(app.store.list(Some(&user), &[], &paging)?)
}

/// Create an API token, which has the same rights as its user
#[utoipa::path(post, path = "/auth/tokens", request_body = TokenRequest, responses((status = 201, body = Reply<NewToken>)))]
async fn add_token(
    Viewer(user): Viewer,
    State(app): Shared,
    Body(request): Body<TokenRequest>,
) -> Result<Reply<NewToken>> {
    let lifetime = TimeDelta::days(request.days.unwrap_or(365).into());
    let Item { id, .. } = app
        .store
        .create(&user, Draft::named(request.name, ApiToken { expires_at: time_text(chrono::Utc::now() + lifetime) }))?;
    let token = app.store.write(|db| issue_token(db, "access", &user.id, &id, lifetime))?;
    Ok(reply(NewToken { id, token })?.created("OPTTC0501I"))
}

/// Revoke an API token
#[utoipa::path(delete, path = "/auth/tokens/{id}", responses((status = 200, body = Done)))]
async fn remove_token(Viewer(user): Viewer, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    app.store.remove_with::<ApiToken>(&user, &id, |db, token| {
        Ok(db.execute("DELETE FROM token WHERE session = ?", [&token.id]).map(drop)?)
    })?;
    done()
}
