//! The routes under `/optim/v1`, and the OpenAPI document that is generated from them.

mod archives;
mod auth;
mod browse;
mod compare;
mod connections;
mod flows;
mod jobs;
mod masking;
mod nodes;
mod notifications;
mod plans;
mod relationships;
mod schedules;
mod sso;
mod system;
mod users;
mod webhooks;

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
pub use sso::PendingLogins;
pub use system::Metrics;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::app::{App, Shared};
use crate::reply::{ApiError, MAX_BODY_BYTES};
use crate::ui;

const BASE: &str = "/optim/v1";
const DOCS: &str = "/optim/docs";

type Routes = OpenApiRouter<Arc<App>>;

/// Builds a router. Each bracketed group lists the handlers of one path.
macro_rules! paths {
    ($([$($handler:ident),*]),* $(,)?) => {
        super::Routes::new()$(.routes(utoipa_axum::routes!($($handler),*)))*
    };
}
use paths;

#[derive(OpenApi)]
#[openapi(
    info(title = "Veilflow", description = "Masked, referentially intact copies of databases."),
    components(schemas(ApiError, crate::jobs::FlowTask, crate::store::Status, crate::store::Level, browse::Direction)),
    security(("token" = []))
)]
struct Document;

pub fn routes() -> (Router<Arc<App>>, utoipa::openapi::OpenApi) {
    let parts = [
        auth::routes(),
        sso::routes(),
        users::routes(),
        connections::routes(),
        browse::routes(),
        relationships::routes(),
        flows::routes(),
        plans::routes(),
        nodes::routes(),
        jobs::routes(),
        schedules::routes(),
        webhooks::routes(),
        notifications::routes(),
        masking::routes(),
        compare::routes(),
        archives::routes(),
        system::routes(),
    ];
    let all = parts.into_iter().fold(Routes::new(), Routes::merge);
    let (router, mut document) = Routes::with_openapi(Document::openapi()).nest(BASE, all).split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let error = Content::new(Some(Ref::from_schema_name("Fault")));
    let error = ResponseBuilder::new()
        .description("The request was refused or failed")
        .content("application/json", error)
        .build();
    for (path, item) in &mut document.paths.paths {
        let words: Vec<&str> = path[BASE.len()..]
            .split(|character: char| !character.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        for (method, operation) in
            [("get", &mut item.get), ("post", &mut item.post), ("put", &mut item.put), ("delete", &mut item.delete)]
        {
            let Some(operation) = operation else { continue };
            operation.operation_id = Some(format!("{method}_{}", words.join("_")));
            operation.tags = Some(vec![words[0].into()]);
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    (router, document)
}

pub fn router(app: Arc<App>) -> Router {
    let (router, document) = routes();
    let docs =
        SwaggerUi::new(DOCS).url("/optim/openapi.json", document).config(Config::default().validator_url("none"));
    let router = router.merge(docs).fallback(ui::serve).layer(DefaultBodyLimit::disable());
    router.layer(from_fn_with_state(app.clone(), finish)).with_state(app)
}

async fn finish(State(app): Shared, request: Request, next: Next) -> Response {
    let began = Instant::now();
    // Swagger UI uses inline styles.
    let style = if request.uri().path().starts_with(DOCS) { "'unsafe-inline'" } else { "" };
    // Read the whole body first, because the client's connection would be closed if a route left it unread.
    let (parts, body) = request.into_parts();
    let response = match axum::body::to_bytes(body, MAX_BODY_BYTES).await {
        Ok(body) => next.run(Request::from_parts(parts, body.into())).await,
        Err(_) => StatusCode::PAYLOAD_TOO_LARGE.into_response(),
    };
    let mut response = ApiError::wrap_response(response).await;
    app.metrics.count(response.status(), began.elapsed());
    let headers = response.headers_mut();
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert_with(|| ui::content_policy(style));
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ] {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
