//! Serves the web UI, which is embedded in the binary.

use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};

use crate::reply::Result;
use crate::vault::random_secret;

const WITHOUT_UI: &str = "<!doctype html><html lang=en><title>Veilflow</title><h1>This build of Veilflow has no web UI</h1>\
    <p>Install Node.js 20.19 or later, and build Veilflow again with <code>--release</code>. For a debug build, run \
    <code>npm ci</code> and <code>npm run build</code> in <code>server/ui</code>.\
    <p>The <a href=/optim/docs/>REST API</a> works without it.";

#[derive(rust_embed::Embed)]
#[folder = "ui/dist"]
#[allow_missing = true]
struct Bundle;

/// Builds the Content-Security-Policy header. `style` lists the style sources that are allowed besides `'self'`.
pub fn content_policy(style: &str) -> HeaderValue {
    let policy = format!(
        "default-src 'self'; style-src 'self' {style}; img-src 'self' data:; object-src 'none'; base-uri 'none'; \
         form-action 'self'; frame-ancestors 'none'"
    );
    policy.parse().unwrap_or(HeaderValue::from_static("default-src 'none'"))
}

/// Serves a bundled file. Any other path is treated as a client-side route, and gets `index.html`.
pub async fn serve(method: Method, uri: Uri) -> Result<Response> {
    let path = uri.path().trim_start_matches('/');
    let file = Bundle::get(path).filter(|_| path != "index.html" && !path.contains(".."));
    if path.starts_with("optim/")
        || ![Method::GET, Method::HEAD].contains(&method)
        || file.is_none() && path.starts_with("assets/")
    {
        return Ok(StatusCode::NOT_FOUND.into_response());
    }
    if let Some(file) = file {
        // An asset's name changes with its contents, so it can be cached indefinitely.
        let caching = if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
        let kind = file.metadata.mimetype().to_owned();
        return Ok(([(header::CONTENT_TYPE, &*kind), (header::CACHE_CONTROL, caching)], file.data).into_response());
    }
    let nonce = random_secret()?;
    let page = Bundle::get("index.html")
        .map_or(WITHOUT_UI.into(), |file| String::from_utf8_lossy(&file.data).replace("__NONCE__", &nonce));
    Ok(([(header::CONTENT_SECURITY_POLICY, content_policy(&format!("'nonce-{nonce}'")))], Html(page)).into_response())
}
