//! Accounts, passwords and tokens, and the extractors with which each route declares who may call it.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use crate::app::{App, now, time_text};
use crate::reply::{ApiError, Result};
use crate::store::{Draft, Item, Kind, Store, locked};
use crate::vault::random_secret;

const PASSWORD_CHARS: std::ops::RangeInclusive<usize> = 8..=1024;
const LOGIN_WINDOW: Duration = Duration::from_secs(300);
/// The limits on failed logins from one address: first for a single user name, then across all names.
const MAX_FAILED_LOGINS: [u32; 2] = [5, 50];

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Viewer,
    Editor,
    Admin,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    /// Allows reading unmasked rows.
    ReadSource,
    /// Allows masking arbitrary values with the server's key.
    UseKey,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Profile {
    pub role: Role,
    pub rights: Vec<Right>,
    pub email: String,
    pub disabled: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub profile: Profile,
    pub password_hash: Option<String>,
    /// Whether the account has a one-time password. If so, it can only set a new password.
    pub must_change_password: bool,
    /// The issuer and the subject of a user who logs in through OpenID Connect.
    pub subject: Option<String>,
}

impl Kind for Account {
    const KIND: &'static str = "user";
    const HAS_UNIQUE_NAME: bool = true;
}

#[derive(Clone, Default)]
pub struct User {
    pub id: String,
    pub name: String,
    pub account: Account,
    pub address: Option<IpAddr>,
}

pub fn unauthorised(message: &str) -> ApiError {
    ApiError::new(
        StatusCode::UNAUTHORIZED,
        message,
        "get a token from auth/token, and send it as `Authorization: Bearer TOKEN`",
    )
}

impl User {
    /// Creates a user with no account, to name an unauthenticated client or the server itself in the audit log.
    pub fn without_account(name: &str, address: Option<IpAddr>) -> Self {
        Self { name: name.chars().take(200).collect(), address, ..Self::default() }
    }

    /// Returns `None` if the account does not exist or is disabled.
    pub fn find(store: &Store, key: &str, address: Option<IpAddr>) -> Result<Option<Self>> {
        let account = store.get::<Account>(key)?.filter(|account| !account.body.profile.disabled);
        Ok(account.map(|Item { id, name, body, .. }| Self { id, name, account: body, address }))
    }

    pub fn is_admin(&self) -> bool {
        self.account.profile.role == Role::Admin
    }

    pub fn owns<T>(&self, item: &Item<T>) -> bool {
        self.is_admin() || item.user_id == self.id
    }

    pub fn has(&self, right: Right) -> bool {
        self.account.profile.rights.contains(&right)
    }

    pub fn require_right(&self, right: Right) -> Result<()> {
        let reason = match right {
            Right::ReadSource => "to see unmasked rows needs the right `read_source`",
            Right::UseKey => "to mask with the server's key needs the right `use_key`",
        };
        if self.has(right) { Ok(()) } else { Err(ApiError::forbidden(reason, "ask an admin for it")) }
    }

    pub fn require_role(&self, role: Role) -> Result<()> {
        let message = format!("this needs the role {}, which {} lacks", format!("{role:?}").to_lowercase(), self.name);
        if self.account.profile.role >= role { Ok(()) } else { Err(ApiError::forbidden(message, "ask an admin")) }
    }
}

/// Any user with a valid token, including one who must still change a one-time password.
pub struct Authenticated(pub User);

impl FromRequestParts<Arc<App>> for Authenticated {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let credentials = parts
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|authorization| authorization.to_str().ok()?.split_once(' '));
        let token = credentials
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unauthorised("there is no token"))?
            .1;
        let address = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip());
        let owner = token_owner(&app.store.reader(), "access", token)?;
        let user = owner.map(|(user, _)| User::find(&app.store, &user, address)).transpose()?.flatten();
        user.map(Self).ok_or_else(|| unauthorised("the token is wrong, or has expired").with_id("OPTTC0513E"))
    }
}

macro_rules! roles {
    ($($role:ident),*) => {$(
        /// A user with this role or a higher one.
        pub struct $role(pub User);

        impl FromRequestParts<Arc<App>> for $role {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
                let Authenticated(user) = Authenticated::from_request_parts(parts, app).await?;
                if user.account.must_change_password {
                    let help = "set your own with auth/password";
                    return Err(ApiError::forbidden("the password is a one-time one", help));
                }
                user.require_role(Role::$role).map(|()| Self(user))
            }
        }
    )*};
}

roles!(Viewer, Editor, Admin);

/// Creates a token, and stores only its hash. `kind` is `access` or `refresh`.
pub fn issue_token(
    db: &Connection,
    kind: &str,
    user: &str,
    session: &str,
    lifetime: chrono::TimeDelta,
) -> Result<String> {
    let token = format!("vf_{}", random_secret()?);
    let expires = time_text(chrono::Utc::now() + lifetime);
    db.execute("INSERT INTO token VALUES (?, ?, ?, ?, ?)", [&token_hash(&token), kind, user, session, &expires])?;
    Ok(token)
}

pub fn token_hash(token: &str) -> String {
    blake3::hash(token.trim().as_bytes()).to_string()
}

/// Returns the user id and the session of a token, if the token exists and has not expired.
pub fn token_owner(db: &Connection, kind: &str, token: &str) -> Result<Option<(String, String)>> {
    let mut find =
        db.prepare_cached("SELECT user_id, session FROM token WHERE hash = ? AND kind = ? AND expires > ?")?;
    Ok(find.query_row([&token_hash(token), kind, &now()], |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
}

/// Ends the user's login sessions. API tokens stay valid, because they do not depend on the password.
pub fn end_sessions(db: &Connection, user: &str) -> Result<()> {
    db.execute(
        "DELETE FROM token WHERE user_id = ? AND session NOT IN (SELECT id FROM item WHERE kind = 'token')",
        [user],
    )?;
    Ok(())
}

pub fn hash_password(password: &str) -> Result<String> {
    if !PASSWORD_CHARS.contains(&password.chars().count()) {
        return Err(ApiError::bad_request("the password is too short or too long", "use 8 to 1,024 characters"));
    }
    Ok(Argon2::default().hash_password(password.as_bytes()).map_err(ApiError::internal)?.to_string())
}

pub fn make_first_admin(app: &App, say: fn(String)) -> Result<()> {
    let accounts = app.store.all::<Account>(None)?;
    let configured_password = app.settings.admin_password.as_ref();
    // An unused one-time password is replaced, so that missing it does not lock everyone out permanently.
    let unused = match &accounts[..] {
        [] => None,
        [only] if only.body.must_change_password => Some(only.id.clone()),
        _ => return Ok(()),
    };
    let password =
        configured_password.cloned().map_or_else(|| random_secret().map(|secret| secret[..24].into()), Ok)?;
    let profile = Profile { role: Role::Admin, rights: vec![Right::ReadSource, Right::UseKey], ..Profile::default() };
    let account = Account {
        profile,
        password_hash: Some(hash_password(&password)?),
        must_change_password: configured_password.is_none(),
        subject: None,
    };
    let item = Draft { id: unused, ..Draft::named("admin", account) }.by(&User::without_account("veilflow", None));
    app.store.write(|db| crate::store::put(db, &item))?;
    if configured_password.is_none() {
        say(format!("Log in as admin with the one-time password {password}"));
    }
    Ok(())
}

/// A client address and a user name. A name of `None` counts the failures across all names.
type LoginKey = (Option<IpAddr>, Option<String>);

/// Rate-limits password guessing.
pub struct LoginLimiter {
    /// For each key, the time at which counting began and the number of failed logins since then.
    failures: Mutex<HashMap<LoginKey, (Instant, u32)>>,
    /// Limits concurrent password hashing, because each hash uses a core and 19 MiB.
    hashing: Semaphore,
}

impl Default for LoginLimiter {
    fn default() -> Self {
        Self { failures: Mutex::default(), hashing: Semaphore::new(2) }
    }
}

impl LoginLimiter {
    /// Returns whether the password is correct. Rejecting an unknown user takes as long as rejecting a known one.
    pub async fn check_password(&self, user: &User, password: String) -> Result<bool> {
        let keys = [Some(user.name.clone()), None].map(|name| (user.address, name));
        self.check(&keys)?;
        let _permit = self.hashing.acquire().await;
        // Check again, because concurrent guesses may have reached the limit while this one waited.
        self.check(&keys)?;
        let hash = user.account.password_hash.clone();
        let verify = move || match hash.as_deref().and_then(|encoded| PasswordHash::new(encoded).ok()) {
            Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
            None => hash_password("not a password").is_err(),
        };
        let is_correct = tokio::task::spawn_blocking(verify).await.map_err(ApiError::internal)?
            && user.account.password_hash.is_some();
        let mut failures = locked(&self.failures);
        if is_correct {
            failures.remove(&keys[0]);
        } else {
            keys.into_iter().for_each(|key| failures.entry(key).or_insert((Instant::now(), 0)).1 += 1);
        }
        Ok(is_correct)
    }

    fn check(&self, keys: &[LoginKey; 2]) -> Result<()> {
        let mut failures = locked(&self.failures);
        failures.retain(|_, (since, _)| since.elapsed() < LOGIN_WINDOW);
        if keys
            .iter()
            .zip(MAX_FAILED_LOGINS)
            .any(|(key, limit)| failures.get(key).is_some_and(|(_, count)| *count >= limit))
        {
            return Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too many logins have failed",
                "wait five minutes",
            ));
        }
        Ok(())
    }
}
