//! Writes and reads SQL dumps. The connector of the dump's system supplies its dialect.

mod source;
mod target;

pub use source::DumpSource;
pub use target::DumpTarget;

/// If a file name is that of a dump, returns the compression that it asks for.
pub fn compression_of(name: &str) -> Option<Option<&'static str>> {
    match name.to_lowercase().rsplit_once(".sql")?.1 {
        "" => Some(None),
        ".gz" => Some(Some("gzip")),
        ".zst" => Some(Some("zstd")),
        _ => None,
    }
}
