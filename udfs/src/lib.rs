//! Masking kernels over Arrow arrays, their descriptors and their DataFusion functions. No I/O.
//!
//! ```
//! use std::sync::Arc;
//! use arrow::array::{ArrayRef, AsArray, StringArray};
//! use veilflow_udfs::{ColumnSpec, Key, Mask, Rule};
//!
//! let key = Key::from_secret("0123456789abcdef0123456789abcdef")?;
//! let mask = Mask::new(&Rule::named("email")?, &ColumnSpec::text(), &key)?;
//! let emails: ArrayRef = Arc::new(StringArray::from(vec!["ana.silva@example.org"]));
//! let masked = mask.apply(&emails, &[])?;
//! assert!(masked.as_string::<i32>().value(0).ends_with(".org"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod alphabet;
mod amounts;
mod cipher;
mod column_spec;
mod custom;
mod dates;
mod digits;
mod discovery;
mod distinctive;
mod format;
mod hex_text;
mod identifier;
mod key;
mod mask;
mod nested;
mod number;
mod numbering;
mod password_hash;
mod person_name;
mod policies;
mod policy;
mod reserved_email;
mod row_values;
mod rule;
mod splice;
mod text;
mod udf;
mod versions;
mod words;
mod written_date;

pub use column_spec::{ColumnSpec, Kind};
pub use custom::check_format;
pub use discovery::{
    ColumnClassification, ColumnSample, DOUBTFUL_SCORE, DiscoveryPurpose, DocumentClassification, Evidence,
    SensitiveData, TableProfile, TableSample, TableSubject, ValueScreen, column_evidence, could_identify, discover,
};
pub use distinctive::{Fingerprint, FingerprintFilter, WordBuffer};
pub use key::{Key, KeyError};
pub use mask::{Mask, MaskError};
pub use nested::{PathContext, UnlistedPath};
pub use password_hash::is_password_hash;
pub use policies::POLICIES;
pub use policy::{Accepts, Policy, PolicyOption, PolicyTrait, ValuePool};
pub use rule::{Rule, RuleError, closest};
pub use text::searchable_text;
pub use udf::{ColumnError, mask_functions, mask_udf, unmask_functions};
pub use versions::MASK_VERSION;
