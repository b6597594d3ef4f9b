//! Declares the connector's options in a flow, and its connection types on the server.

use veilflow_connectors::OptionValueKind::{Choice, List, Text};
use veilflow_connectors::connection_type::{ConnectionType, Group, Location, Profile, Property};
use veilflow_connectors::{ConnectorOption, Error, Result, Side};

use crate::Format;

pub const OPTIONS: &[ConnectorOption] = &[
    ConnectorOption {
        name: "format",
        sides: &[Side::Source, Side::Target],
        accepts: Choice(Format::NAMES),
        summary: "The format of the files, if their names do not show it.",
    },
    ConnectorOption::of_source("delimiter", Text, "The character between fields, or `tab`."),
    ConnectorOption::of_source("quote", Text, "The character around a field, or `none`."),
    ConnectorOption::of_source("escape", Choice(&["double", "backslash", "mysql"]), "How a field holds a quote."),
    ConnectorOption::of_source("encoding", Text, "The encoding of the text, such as utf-8 or windows-1252."),
    ConnectorOption::of_source("header_row", Text, "The number of the header's row, or 0 if there is no header."),
    ConnectorOption::of_source("date_order", Choice(&["dmy", "mdy"]), "The order of the day and the month in dates."),
    ConnectorOption::of_source("decimal", Choice(&["point", "comma"]), "The decimal separator of numbers."),
    ConnectorOption::of_source("null_text", List, "The texts that stand for NULL."),
    ConnectorOption::of_source("as_text", List, "The columns that stay text, whatever they look like."),
    ConnectorOption::of_target("keep", Text, "How many copies to keep, of a target with `{run}` in its path."),
    ConnectorOption::of_target("encrypt", Choice(&["true", "false"]), "Whether to encrypt a folder of Parquet files."),
];

const BUCKET: Property = Property::required("bucket", "Bucket");
const PREFIX: Property = Property::optional("path", "Path");
const ARCHIVE_KEY: Property = Property::secret("archive_key", "Archive key")
    .advanced()
    .hint("Encrypted archives need a key of at least 32 characters.")
    .variable("VEILFLOW_ARCHIVE_KEY");

const FOLDER: &[Property] = &[
    Property::optional("path", "Folder").hint(
        "A path on the server, in files/ of its data folder or under an --allow-folder. \
         The default is the connection's name.",
    ),
    ARCHIVE_KEY,
];

const S3: &[Property] = &[
    BUCKET,
    PREFIX,
    Property { is_required: true, ..Property::secret("access_key", "Access key").variable("AWS_ACCESS_KEY_ID") },
    Property::secret("secret_key", "Secret key").variable("AWS_SECRET_ACCESS_KEY"),
    Property::optional("region", "AWS region").variable("AWS_REGION"),
    Property::optional("endpoint", "Endpoint").hint("For other stores with the S3 API.").variable("AWS_ENDPOINT_URL"),
    Property::secret("session_token", "Session token").advanced().variable("AWS_SESSION_TOKEN"),
    ARCHIVE_KEY,
];

const AZURE: &[Property] = &[
    Property::required("container", "Container"),
    PREFIX,
    Property::secret("connection_string", "Connection string")
        .hint("Leave it empty to use the four fields below.")
        .variable("AZURE_STORAGE_CONNECTION_STRING"),
    Property::optional("account_name", "Storage account").variable("AZURE_STORAGE_ACCOUNT"),
    Property::optional("tenant_id", "Tenant id").variable("AZURE_TENANT_ID"),
    Property::optional("client_id", "Client id").variable("AZURE_CLIENT_ID"),
    Property::secret("client_secret", "Client secret").variable("AZURE_CLIENT_SECRET"),
    Property::optional("storage_account_url", "Endpoint").advanced().variable("AZURE_STORAGE_ENDPOINT"),
    ARCHIVE_KEY,
];

const GCS: &[Property] = &[
    BUCKET,
    PREFIX,
    Property {
        is_required: true,
        is_long: true,
        ..Property::secret("service_account_key", "Service account key, as JSON").variable("GOOGLE_SERVICE_ACCOUNT_KEY")
    },
    ARCHIVE_KEY,
];

pub const CONNECTION_TYPES: &[ConnectionType] = &[
    files(&["localfs"], "Folder on the server", &[FOLDER], |profile| {
        Ok(Location::Folder(profile.get("path").map(String::from)))
    }),
    files(&["amazons3"], "Amazon S3", &[S3], |profile| bucket(profile, "s3", "bucket", &["access_key"])),
    files(&["azureblobstorage"], "Azure Blob Storage", &[AZURE], |profile| {
        bucket(profile, "az", "container", &["connection_string", "client_secret"])
    }),
    files(&["gcs"], "Google Cloud Storage", &[GCS], |profile| {
        bucket(profile, "gs", "bucket", &["service_account_key"])
    }),
];

const fn files(
    names: &'static [&'static str],
    label: &'static str,
    properties: &'static [&'static [Property]],
    locate: fn(&Profile) -> Result<Location>,
) -> ConnectionType {
    ConnectionType { names, label, group: Group::Files, has_tls: false, properties, locate }
}

/// `bucket` is the property that holds the bucket's name. At least one property in `credentials` must be set.
fn bucket(profile: &Profile, scheme: &str, bucket: &str, credentials: &[&str]) -> Result<Location> {
    // Without credentials, the store's client would fall back on those of the server's machine.
    if credentials.iter().all(|property| profile.get(property).is_none()) {
        profile.required(credentials[0])?;
    }
    if profile.get("role_arn").is_some() {
        return Err(Error::new("a connection cannot assume a role", "give that role's own keys"));
    }
    let path = profile.get("path").unwrap_or_default().trim_matches('/');
    Ok(Location::Bucket(format!("{scheme}://{}/{path}", profile.required(bucket)?)))
}
