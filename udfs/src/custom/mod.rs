//! User-defined formats. Each is a finite set of strings that can be enumerated.

mod definition;
mod language;

pub use definition::check_format;
pub(crate) use definition::compile;
pub(crate) use language::Language;
