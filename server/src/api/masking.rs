//! Routes for built-in and stored policies and formats, and for masking text that is sent in a request.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use veilflow_engine::arrow::array::{ArrayRef, AsArray, StringArray};
use veilflow_engine::udfs::{self, ColumnSpec, Mask, POLICIES, Rule, check_format};
use veilflow_engine::{Key, OPTIM_FORMATS, OPTIM_PROCESSORS, import_rule};

use crate::access::{Editor, Right, User, Viewer};
use crate::app::{App, Shared};
use crate::flows::{CustomFormat, formats};
use crate::reply::{ApiError, Body, Done, Reply, Result, done, reply};
use crate::store::{Draft, Item, Kind};

const MAX_MASKED_BYTES: usize = 32 << 20;
const VALUES_AT_ONCE: usize = 16;
const KEY_PROCESSORS: [&str; 1] = ["FormatPreservingTokenizationProcessor"];

pub fn routes() -> super::Routes {
    super::paths![
        [types],
        [categories],
        [descriptors],
        [mask_text],
        [list_formats, create_format, update_format],
        [get_format, remove_format],
        [list_policies, create_policy, update_policy],
        [get_policy, remove_policy],
    ]
}

fn formats_by_category(app: &App) -> Result<BTreeMap<&'static str, Vec<String>>> {
    let mut all = BTreeMap::from([("Custom", formats(&app.store)?.into_keys().collect::<Vec<_>>())]);
    OPTIM_FORMATS.iter().for_each(|(name, _, category)| all.entry(category).or_default().push(name.to_string()));
    Ok(all)
}

#[derive(Serialize, ToSchema)]
struct MaskingTypes {
    masking_formats: BTreeMap<&'static str, Vec<String>>,
    types: Vec<&'static str>,
    /// The processors that are one-to-one for every format.
    pkey_types: Vec<&'static str>,
}

/// List the formats and the processors that an Optim flow may use
#[utoipa::path(get, path = "/masking/types", responses((status = 200, body = Reply<MaskingTypes>)))]
async fn types(_user: Viewer, State(app): Shared) -> Result<Reply<MaskingTypes>> {
    reply(MaskingTypes {
        masking_formats: formats_by_category(&app)?,
        types: OPTIM_PROCESSORS.into(),
        pkey_types: KEY_PROCESSORS.into(),
    })
}

#[derive(Serialize, ToSchema)]
struct MaskingCategories {
    masking_formats: BTreeMap<String, BTreeMap<String, Vec<&'static str>>>,
    pkey_types: Vec<&'static str>,
}

/// List the formats by category, with the processors for each format
#[utoipa::path(get, path = "/masking/categories", responses((status = 200, body = Reply<MaskingCategories>)))]
async fn categories(_user: Viewer, State(app): Shared) -> Result<Reply<MaskingCategories>> {
    let for_text: Vec<_> = OPTIM_PROCESSORS.into_iter().filter(|processor| !processor.contains("Noise")).collect();
    let category = |(name, formats): (&str, Vec<String>)| {
        (
            name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect(),
            formats.into_iter().map(|format_name| (format_name, for_text.clone())).collect(),
        )
    };
    reply(MaskingCategories {
        masking_formats: formats_by_category(&app)?.into_iter().map(category).collect(),
        pkey_types: KEY_PROCESSORS.into(),
    })
}

/// List Veilflow's policies and their options, as `veilflow policies --json` prints them
#[utoipa::path(get, path = "/masking/descriptors", responses((status = 200, body = Reply<Value>)))]
async fn descriptors(_user: Viewer) -> Result<Reply<Value>> {
    reply(json!(POLICIES.to_vec()))
}

#[derive(Deserialize, ToSchema)]
struct TextRequest {
    /// A rule as written in a flow, the name of a stored policy, or an Optim policy with one processor.
    policy: Value,
    payload: Vec<Option<String>>,
    /// A masking key of at least 32 characters. If omitted, the server's key is used, which requires the `use_key`
    /// right.
    key: Option<String>,
    /// Text that is appended to `key`.
    iv: Option<String>,
}

fn rule_of(app: &App, user: &User, policy: Value) -> Result<Rule> {
    let stored = policy
        .as_str()
        .filter(|name| Rule::named(name).is_err())
        .and_then(|name| app.store.visible::<StoredPolicy>(user, name).ok());
    let mut formats = formats(&app.store)?;
    let policy = stored.map_or(policy, |stored| stored.body.value);
    for draft in formats_in(&policy) {
        formats.insert(draft.name, draft.body.definition()?);
    }
    let unsupported = |what| {
        ApiError::bad_request(
            format!("Optim's {what} is not understood"),
            "send a rule such as {\"policy\": \"email\"}",
        )
    };
    let mut rule = match policy["processors"].as_array().map(Vec::as_slice) {
        Some([processor]) => {
            let [format, kind] = [&processor["configuration"]["format"], &processor["type"]]
                .map(|field| field.as_str().unwrap_or_default());
            if processor["configuration"].get("mode").is_some_and(|mode| mode != "tokenize") {
                return Err(unsupported("mode".into()));
            }
            import_rule(format, kind, &formats).map_err(unsupported)?
        }
        Some(_) => return Err(unsupported("policy of several processors".into())),
        None => policy,
    };
    if let Some(format) = rule.get_mut("format").filter(|format| format.is_string()) {
        let name = format.as_str().unwrap_or_default().to_owned();
        *format = formats.remove(&name).ok_or_else(|| ApiError::not_found(CustomFormat::KIND, &name))?;
    }
    Ok(Rule::from_value(&rule)?)
}

/// Mask a list of text values
#[utoipa::path(post, path = "/masking/text/process", request_body = TextRequest, responses((status = 200, body = Reply<Value>)))]
async fn mask_text(Viewer(user): Viewer, State(app): Shared, Body(request): Body<TextRequest>) -> Result<Reply<Value>> {
    let key = match &request.key {
        Some(key) => Key::from_secret(&format!("{key}{}", request.iv.unwrap_or_default()))
            .map_err(|cause| ApiError::bad_request(cause.to_string(), "give a longer `key`"))?,
        None => user.require_right(Right::UseKey).map(|()| app.key.clone())?,
    };
    let rule = rule_of(&app, &user, request.policy)?;
    if request.key.is_none() {
        app.store.audit(
            &user,
            "mask_text",
            ("policy", rule.policy().name),
            json!({"values": request.payload.len()}),
        )?;
    }
    let masked = app.compute(async move |_| {
        // A number with no fixed precision is represented as text.
        let kinds = rule.policy().kinds;
        let values: ArrayRef = Arc::new(StringArray::from(request.payload));
        let kind =
            if kinds.is_empty() || kinds.contains(&udfs::Kind::Text) { udfs::Kind::Text } else { udfs::Kind::Decimal };
        if rule.row_columns().next().is_some() {
            return Err(ApiError::bad_request(
                "the rule reads another column, and there is none here",
                "preview it in a flow",
            ));
        }
        let mask = Mask::new(&rule, &ColumnSpec { kind, ..ColumnSpec::text() }, &key)?;
        let (mut texts, mut bytes) = (Vec::new(), 0);
        // A rule can make a value far longer, so the size is checked as the result grows.
        for start in (0..values.len()).step_by(VALUES_AT_ONCE) {
            let masked = mask.apply(&values.slice(start, VALUES_AT_ONCE.min(values.len() - start)), &[]);
            let masked = masked
                .map_err(|cause| ApiError::bad_request(cause.to_string(), "correct the value, or change the rule"))?;
            bytes += masked.as_string::<i32>().iter().flatten().map(str::len).sum::<usize>();
            if bytes > MAX_MASKED_BYTES {
                return Err(ApiError::bad_request(
                    "the masked values are over 32 MiB",
                    "send fewer values in each request",
                ));
            }
            texts.extend(masked.as_string::<i32>().iter().map(Value::from));
        }
        Ok(texts.into())
    });
    reply(masked.await?)
}

#[derive(Serialize, ToSchema)]
struct FormatList {
    formats: Vec<Item<CustomFormat>>,
}

/// Validates a format and marks it as shared, because every flow can use every format.
fn checked_format(draft: Draft<CustomFormat>) -> Result<Draft<CustomFormat>> {
    check_format(&draft.body.definition()?)?;
    Ok(Draft { shared: Some(true), ..draft })
}

/// List custom formats
#[utoipa::path(get, path = "/masking/format", responses((status = 200, body = Reply<FormatList>)))]
async fn list_formats(Viewer(user): Viewer, State(app): Shared) -> Result<Reply<FormatList>> {
    reply(FormatList { formats: app.store.all(Some(&user))? })
}

/// Add a custom format, which every flow can then use
#[utoipa::path(post, path = "/masking/format", request_body = Draft<CustomFormat>, responses((status = 201, body = Reply<Item<CustomFormat>>)))]
async fn create_format(
    Editor(user): Editor,
    State(app): Shared,
    Body(draft): Body<Draft<CustomFormat>>,
) -> Result<Reply<Item<CustomFormat>>> {
    Ok(reply(app.store.create(&user, checked_format(draft)?)?)?.created("OPTTC0001I"))
}

/// Update a custom format
///
/// This changes the masked values that the format produces.
#[utoipa::path(put, path = "/masking/format", request_body = Draft<CustomFormat>, responses((status = 200, body = Reply<Item<CustomFormat>>)))]
async fn update_format(
    Editor(user): Editor,
    State(app): Shared,
    Body(draft): Body<Draft<CustomFormat>>,
) -> Result<Reply<Item<CustomFormat>>> {
    reply(app.store.update(&user, &draft.id.clone().unwrap_or(draft.name.clone()), checked_format(draft)?)?)
}

/// Get a custom format
#[utoipa::path(get, path = "/masking/format/{id}", responses((status = 200, body = Reply<Item<CustomFormat>>)))]
async fn get_format(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
) -> Result<Reply<Item<CustomFormat>>> {
    reply(app.store.visible(&user, &id)?)
}

/// Remove a custom format
///
/// A flow that still uses the format is refused.
#[utoipa::path(delete, path = "/masking/format/{id}", responses((status = 200, body = Done)))]
async fn remove_format(Editor(user): Editor, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    app.store.remove::<CustomFormat>(&user, &id).and(done())
}

#[derive(Serialize, Deserialize, ToSchema)]
struct StoredPolicy {
    /// Whether the policy is locked. A locked policy cannot be removed.
    #[serde(default)]
    locked: bool,
    #[serde(rename = "type")]
    kind: Option<String>,
    value: Value,
}

impl Kind for StoredPolicy {
    const KIND: &'static str = "policy";
    const HAS_UNIQUE_NAME: bool = true;
}

#[derive(Serialize, ToSchema)]
struct PolicyList {
    policies: Vec<Item<StoredPolicy>>,
}

/// Returns the custom formats that an Optim policy defines inline.
fn formats_in(policy: &Value) -> impl Iterator<Item = Draft<CustomFormat>> {
    let lists =
        [&policy["formats"], &policy["pipelines"][0]["app_data"]["formats"]].into_iter().filter_map(Value::as_array);
    lists
        .flatten()
        .filter_map(|format| Some(Draft::named(format["id"].as_str()?, CustomFormat { value: format.clone() })))
}

/// Saves a policy's inline formats as custom formats, so that they are listed. An unsupported format is skipped.
fn share_formats(app: &App, user: &User, policy: Item<StoredPolicy>) -> Result<Reply<Item<StoredPolicy>>> {
    for draft in formats_in(&policy.body.value).flat_map(checked_format) {
        if app.store.get::<CustomFormat>(&draft.name)?.is_none() {
            app.store.create(user, draft)?;
        }
    }
    reply(policy)
}

/// List stored policies
#[utoipa::path(get, path = "/masking/policy", responses((status = 200, body = Reply<PolicyList>)))]
async fn list_policies(Viewer(user): Viewer, State(app): Shared) -> Result<Reply<PolicyList>> {
    reply(PolicyList { policies: app.store.all(Some(&user))? })
}

/// Store a policy for use with `masking/text/process`
#[utoipa::path(post, path = "/masking/policy", request_body = Draft<StoredPolicy>, responses((status = 201, body = Reply<Item<StoredPolicy>>)))]
async fn create_policy(
    Editor(user): Editor,
    State(app): Shared,
    Body(draft): Body<Draft<StoredPolicy>>,
) -> Result<Reply<Item<StoredPolicy>>> {
    Ok(share_formats(&app, &user, app.store.create(&user, draft)?)?.created("OPTTC0001I"))
}

/// Update a stored policy
#[utoipa::path(put, path = "/masking/policy", request_body = Draft<StoredPolicy>, responses((status = 200, body = Reply<Item<StoredPolicy>>)))]
async fn update_policy(
    Editor(user): Editor,
    State(app): Shared,
    Body(draft): Body<Draft<StoredPolicy>>,
) -> Result<Reply<Item<StoredPolicy>>> {
    share_formats(&app, &user, app.store.update(&user, &draft.id.clone().unwrap_or(draft.name.clone()), draft)?)
}

/// Get a stored policy
#[utoipa::path(get, path = "/masking/policy/{id}", responses((status = 200, body = Reply<Item<StoredPolicy>>)))]
async fn get_policy(
    Viewer(user): Viewer,
    State(app): Shared,
    Path(id): Path<String>,
) -> Result<Reply<Item<StoredPolicy>>> {
    reply(app.store.visible(&user, &id)?)
}

/// Remove a stored policy
#[utoipa::path(delete, path = "/masking/policy/{id}", responses((status = 200, body = Done)))]
async fn remove_policy(Editor(user): Editor, State(app): Shared, Path(id): Path<String>) -> Result<Done> {
    let locked = || ApiError::conflict("the policy is locked", "update it with `locked: false` first");
    app.store
        .remove_with::<StoredPolicy>(&user, &id, |_, policy| if policy.body.locked { Err(locked()) } else { Ok(()) })
        .and(done())
}
