//! Single sign-on through OpenID Connect, using the authorisation code flow with PKCE.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::extract::{ConnectInfo, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use openidconnect::core::{CoreAuthenticationFlow, CoreClient, CoreIdTokenClaims, CoreProviderMetadata};
use openidconnect::{
    AuthenticationContextClass, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, IssuerUrl, Nonce, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse,
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use crate::Sso;
use crate::access::{Account, Profile, User, issue_token};
use crate::app::{App, Shared};
use crate::reply::{ApiError, Paging, Result};
use crate::store::{Kind, audit, locked, new_id};

const COOKIE: &str = "veilflow_login";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_PENDING: usize = 10_000;

/// The logins that are in progress, keyed by their `state` parameter.
#[derive(Default)]
pub struct PendingLogins(Mutex<HashMap<String, (Instant, Nonce, PkceCodeVerifier)>>);

type Client =
    CoreClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointMaybeSet, EndpointMaybeSet>;

pub fn routes() -> super::Routes {
    super::paths![[start], [finish]]
}

fn failed(cause: impl std::fmt::Display) -> ApiError {
    ApiError::new(
        StatusCode::UNAUTHORIZED,
        format!("the single sign-on failed: {cause}"),
        "try again, or have an admin check its settings",
    )
}

/// Builds a client. The provider's signing keys are fetched each time, because they rotate.
async fn client(app: &App) -> Result<(&Sso, Client, reqwest::Client)> {
    let sso = app.settings.sso.as_ref().ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "single sign-on is not set up", "start the server with `--oidc-issuer`")
    })?;
    let http = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(Duration::from_secs(10))
        .build()
        .map_err(failed)?;
    let provider = CoreProviderMetadata::discover_async(IssuerUrl::new(sso.issuer.clone()).map_err(failed)?, &http)
        .await
        .map_err(failed)?;
    let redirect_url =
        RedirectUrl::new(format!("{}{}/auth/oidc/callback", sso.public_url.trim_end_matches('/'), super::BASE))
            .map_err(failed)?;
    let client = CoreClient::from_provider_metadata(
        provider,
        ClientId::new(sso.client_id.clone()),
        sso.client_secret.clone().map(ClientSecret::new),
    );
    Ok((sso, client.set_redirect_uri(redirect_url), http))
}

/// Redirect the browser to the identity provider
#[utoipa::path(get, path = "/auth/oidc/login", security(()), responses((status = 303)))]
async fn start(State(app): Shared) -> Result<impl IntoResponse> {
    let (sso, client, _) = client(&app).await?;
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let request =
        client.authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random);
    let request =
        request.add_scopes(["profile", "email"].map(|scope| Scope::new(scope.into()))).set_pkce_challenge(challenge);
    let request = sso
        .acr
        .iter()
        .fold(request, |request, acr| request.add_auth_context_value(AuthenticationContextClass::new(acr.clone())));
    let (url, state, nonce) = request.url();
    let mut pending = locked(&app.pending_logins.0);
    pending.retain(|_, (began, ..)| began.elapsed() < LOGIN_TIMEOUT);
    if pending.len() >= MAX_PENDING {
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many logins are under way", "wait ten minutes"));
    }
    pending.insert(state.secret().clone(), (Instant::now(), nonce, verifier));
    // The cookie ties the provider's callback to the browser that started the login.
    let secure = if sso.public_url.starts_with("https:") { "; Secure" } else { "" };
    let cookie = format!(
        "{COOKIE}={}; Path={}/auth/oidc; Max-Age=600; HttpOnly; SameSite=Lax{secure}",
        state.secret(),
        super::BASE
    );
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(url.as_str())))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CallbackParams {
    state: Option<String>,
    code: Option<String>,
}

/// Handle the identity provider's callback
///
/// This redirects to `/#sso=REFRESH_TOKEN`, or to `/#sso_error=MESSAGE`.
#[utoipa::path(get, path = "/auth/oidc/callback", security(()), params(CallbackParams), responses((status = 303)))]
async fn finish(
    State(app): Shared,
    ConnectInfo(address): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    Query(callback): Query<CallbackParams>,
) -> Redirect {
    let token = verify(&app, &headers, callback).await.and_then(|claims| {
        let user = User { address: Some(address.ip()), ..account(&app, &claims)? };
        app.store.write(|db| {
            audit(db, &user, "log_in", (Account::KIND, &user.name), json!({"issuer": claims.issuer()}))?;
            issue_token(db, "refresh", &user.id, &new_id(), chrono::TimeDelta::minutes(1))
        })
    });
    Redirect::to(&match token {
        Ok(token) => format!("/#sso={token}"),
        Err(error) => format!("/#sso_error={}", utf8_percent_encode(&error.envelope.message, NON_ALPHANUMERIC)),
    })
}

async fn verify(
    app: &App,
    headers: &HeaderMap,
    CallbackParams { state, code }: CallbackParams,
) -> Result<CoreIdTokenClaims> {
    let mut cookies = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|header| header.to_str().ok())
        .flat_map(|line| line.split(';'));
    let state = state.filter(|state| cookies.any(|cookie| cookie.trim() == format!("{COOKIE}={state}")));
    let pending = state
        .and_then(|state| locked(&app.pending_logins.0).remove(&state))
        .filter(|(began, ..)| began.elapsed() < LOGIN_TIMEOUT);
    let (_, nonce, verifier) =
        pending.ok_or_else(|| failed("this browser did not start it, or started it too long ago"))?;
    let code = code.ok_or_else(|| failed("the provider refused the login"))?;
    let (sso, client, http) = client(app).await?;
    let exchange = client.exchange_code(AuthorizationCode::new(code)).map_err(failed)?.set_pkce_verifier(verifier);
    let tokens = exchange.request_async(&http).await.map_err(failed)?;
    let claims = tokens
        .id_token()
        .ok_or_else(|| failed("the provider gave no ID token"))?
        .claims(&client.id_token_verifier(), &nonce)
        .map_err(failed)?;
    if sso.acr.as_ref().is_some_and(|wanted| claims.auth_context_ref().is_none_or(|class| **class != *wanted)) {
        return Err(failed("the login was not of the class that the server demands"));
    }
    Ok(claims.clone())
}

/// Finds or creates the account for a login. A new user is a viewer with no rights. Accounts are matched by issuer and
/// subject, never by name.
fn account(app: &App, claims: &CoreIdTokenClaims) -> Result<User> {
    let subject = format!("{} {}", **claims.issuer(), **claims.subject());
    let id = match app.store.list::<Account>(None, &[("subject", Some(&subject))], &Paging::default())?.resources.pop()
    {
        Some(known) => known.id,
        None => {
            let email = claims.email().map(|address| address.to_string());
            let name = claims
                .preferred_username()
                .map(|username| username.to_string())
                .or(email.clone())
                .unwrap_or(claims.subject().to_string());
            let is_taken = app.store.get::<Account>(&name)?.is_some();
            let name =
                if is_taken { format!("{name} ({})", &blake3::hash(subject.as_bytes()).to_hex()[..8]) } else { name };
            let profile = Profile { email: email.unwrap_or_default(), ..Profile::default() };
            super::users::add(
                app,
                &User::without_account("veilflow", None),
                name,
                Account { profile, subject: Some(subject), ..Account::default() },
            )?
        }
    };
    User::find(&app.store, &id, None)?.ok_or_else(|| failed("the account is disabled"))
}
