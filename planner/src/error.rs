//! Converts Veilflow's errors to and from DataFusion's.

use datafusion_common::DataFusionError;
use veilflow_connectors::Error;
use veilflow_udfs::{ColumnError, MaskError};

pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// Converts an error from evaluating an expression. DataFusion's message is dropped, because even an error about a
/// function's usage may quote a cell value.
pub fn from_evaluation(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if cause.is::<Error>() || cause.is::<ColumnError>() => from_datafusion(error),
        _ => failed_on_value(),
    }
}

fn failed_on_value() -> Error {
    Error::new(
        "an SQL expression failed on a value",
        "check its casts, patterns and arithmetic; `try_cast` gives NULL where a cast would fail",
    )
}

pub fn from_datafusion(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) => {
            match (cause.downcast_ref::<Error>(), cause.downcast_ref::<ColumnError>()) {
                (Some(error), _) => error.clone(),
                (_, Some(error @ ColumnError { cause: MaskError::Unlisted(_), .. })) => {
                    Error::new(error.to_string(), "give it a rule under `paths`, or `keep`")
                }
                (_, Some(error)) => Error::new(error.to_string(), "correct the source, or change that column's rule"),
                _ => failed_on_value(),
            }
        }
        DataFusionError::ResourcesExhausted(_) => {
            Error::new("a join or a sort does not fit the memory budget", "run with a larger `--memory`")
        }
        DataFusionError::IoError(cause) => Error::io("use a temporary file", cause),
        error @ (DataFusionError::Plan(_)
        | DataFusionError::SchemaError(..)
        | DataFusionError::NotImplemented(_)
        | DataFusionError::SQL(..)) => Error::new(error.message().lines().next().unwrap_or_default(), "check the SQL"),
        error @ DataFusionError::Internal(_) => Error::internal(error),
        // Any other message may quote a cell value.
        _ => failed_on_value(),
    }
}
