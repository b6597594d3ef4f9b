//! Opens S3, Azure Blob Storage and Google Cloud Storage, with the credentials that the vendors' tools use.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use object_store::ObjectStore;
use regex::Regex;
use veilflow_connectors::{Error, Result};

type Variables = HashMap<String, String>;

/// `bucket` includes the URL scheme.
pub fn open(bucket: &str, variables: &Variables) -> Result<Arc<dyn ObjectStore>> {
    veilflow_connectors::tls::choose_provider();
    let (prefix, mut settings) = match bucket.split_once(':').map_or("", |(scheme, _)| scheme) {
        "s3" | "s3a" => ("AWS_", aws_profile_settings(variables)?),
        "gs" => ("GOOGLE_", Vec::new()),
        _ => ("AZURE_", connection_string_settings(variables.get("AZURE_STORAGE_CONNECTION_STRING"))),
    };
    let mut cloud_variables: Vec<_> =
        variables.iter().filter(|(name, value)| name.starts_with(prefix) && !value.is_empty()).collect();
    cloud_variables.sort();
    for (name, value) in cloud_variables {
        let name = match name.as_str() {
            "AZURE_STORAGE_ACCOUNT" => "azure_storage_account_name".into(),
            "AZURE_STORAGE_KEY" => "azure_storage_account_key".into(),
            name => name.to_lowercase(),
        };
        settings.push((name, value.clone()));
    }
    // An explicit `http:` endpoint is the user's consent to unencrypted HTTP.
    if settings
        .iter()
        .any(|(name, value)| (name.contains("endpoint") || name.contains("base_url")) && value.starts_with("http:"))
    {
        settings.push(("allow_http".into(), "true".into()));
    }
    // The default timeout would abort the transfer of a large part on a slow connection.
    settings.insert(0, ("timeout".into(), "5m".into()));
    let open_error = |cause: &dyn std::fmt::Display| {
        Error::new(
            format!("cannot open {bucket}: {cause}"),
            format!("check the {prefix}* variables, as docs/files.md lists them"),
        )
    };
    let url = url::Url::parse(bucket).map_err(|error| open_error(&error))?;
    Ok(object_store::parse_url_opts(&url, settings)
        .map_err(|error| open_error(&without_secrets(&error.to_string())))?
        .0
        .into())
}

/// Reads the profile's region, endpoint and keys from AWS's config and credentials files.
fn aws_profile_settings(variables: &Variables) -> Result<Vec<(String, String)>> {
    let profile = variables.get("AWS_PROFILE").map_or("default", String::as_str);
    let config_section = if profile == "default" { profile.into() } else { format!("profile {profile}") };
    let mut settings = Vec::new();
    for (variable, name, section) in [
        ("AWS_CONFIG_FILE", "config", config_section.as_str()),
        ("AWS_SHARED_CREDENTIALS_FILE", "credentials", profile),
    ] {
        let default_path =
            || Some(Path::new(variables.get("HOME").or(variables.get("USERPROFILE"))?).join(".aws").join(name));
        let file = variables
            .get(variable)
            .map(Into::into)
            .or_else(default_path)
            .and_then(|path| ini::Ini::load_from_file_noescape(path).ok());
        let pairs = file.iter().filter_map(|file| file.section(Some(section))).flat_map(|section| section.iter());
        settings.extend(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
    let has_keys_in_environment = variables.contains_key("AWS_ACCESS_KEY_ID");
    let is_indirect = settings
        .iter()
        .any(|(key, _)| key.starts_with("sso_") || ["role_arn", "credential_process"].contains(&key.as_str()));
    if !has_keys_in_environment && (is_indirect || settings.is_empty() && profile != "default") {
        let message = format!("the AWS profile {profile} does not exist, or holds no keys of its own");
        return Err(Error::new(message, "run `eval \"$(aws configure export-credentials --format env)\"` first"));
    }
    settings.retain(|(key, _)| {
        ["region", "endpoint_url"].contains(&key.as_str()) || key.starts_with("aws_") && !has_keys_in_environment
    });
    // `AWS_DEFAULT_REGION` takes precedence over the profile's region.
    settings.retain(|(key, _)| key != "region" || !variables.contains_key("AWS_DEFAULT_REGION"));
    Ok(settings)
}

fn connection_string_settings(text: Option<&String>) -> Vec<(String, String)> {
    let parts: HashMap<&str, &str> =
        text.iter().flat_map(|text| text.split(';')).filter_map(|part| part.trim().split_once('=')).collect();
    let keys = [
        ("AccountName", "account_name"),
        ("AccountKey", "account_key"),
        ("SharedAccessSignature", "sas_key"),
        ("BlobEndpoint", "endpoint"),
    ];
    let mut settings: Vec<_> = keys
        .iter()
        .filter_map(|(azure_key, setting)| Some((setting.to_string(), parts.get(azure_key)?.to_string())))
        .collect();
    if let (Some(account), Some(suffix), None) =
        (parts.get("AccountName"), parts.get("EndpointSuffix"), parts.get("BlobEndpoint"))
    {
        settings.push(("endpoint".into(), format!("https://{account}.blob.{suffix}")));
    }
    settings
}

/// Removes URL queries, which may contain a signature, and response bodies, which may repeat a key id or a token.
pub fn without_secrets(message: &str) -> String {
    static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)\?[^ <]+|<\?xml.*?<Code>([A-Za-z]*)</Code>.*").expect("the pattern is fixed")
    });
    SECRETS.replace_all(message, "$1").into_owned()
}
