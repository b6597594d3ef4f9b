//! Masks an in-memory data frame.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use arrow_array::ffi_stream::ArrowArrayStreamReader;
use arrow_array::{RecordBatch, RecordBatchReader};
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use veilflow_engine::arrow::datatypes::SchemaRef;
use veilflow_engine::{Error, Masker, RunError};

use crate::rows::Rows;
use crate::{key, runtime, to_py_err};

const MAX_MASKERS: usize = 64;
/// A frame with more rows than this is split into slices, which are masked in parallel.
const SLICE_ROWS: usize = 32 << 10;

/// Returns a cached masker, because building one costs more than masking a small frame.
fn masker(schema: SchemaRef, rules: &str, secret: &str) -> PyResult<Arc<Masker>> {
    type Cache = HashMap<(SchemaRef, String, String), Arc<Masker>>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    let key = key(secret)?;
    let cache_key = (schema, rules.into(), key.sign(b"masker").to_string());
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(masker) = cache.get(&cache_key) {
        return Ok(masker.clone());
    } else if cache.len() >= MAX_MASKERS {
        cache.clear();
    }
    let masker = Masker::new(&cache_key.0, &serde_json::from_str(rules).unwrap_or_default(), &key);
    Ok(cache.entry(cache_key).or_insert(masker.map_err(|error| to_py_err(RunError::refused(error)))?.into()).clone())
}

#[pyfunction]
pub fn mask(python: Python, stream: &Bound<PyAny>, rules: &str, secret: &str) -> PyResult<Rows> {
    let unreadable =
        |cause| to_py_err(Error::new(format!("cannot read the frame: {cause}"), "convert it to pyarrow first"));
    let capsule = stream.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: a capsule with that name holds an Arrow C stream, and `from_raw` takes ownership of the stream as the
    // Arrow PyCapsule interface specifies.
    let reader = unsafe { ArrowArrayStreamReader::from_raw(pointer.as_ptr().cast()) }.map_err(unreadable)?;
    let masker = masker(reader.schema(), rules, secret)?;
    let batches: Vec<RecordBatch> = reader.collect::<Result<_, _>>().map_err(unreadable)?;
    if batches.iter().map(RecordBatch::num_rows).sum::<usize>() <= SLICE_ROWS {
        let masked = python.detach(|| batches.iter().map(|batch| masker.mask(batch)).collect::<Result<_, _>>());
        return Ok(Rows::from_batches(masker.schema(), masked.map_err(to_py_err)?));
    }
    let slices = batches.iter().flat_map(|batch| {
        (0..batch.num_rows())
            .step_by(SLICE_ROWS)
            .map(|start| batch.slice(start, SLICE_ROWS.min(batch.num_rows() - start)))
    });
    let runtime = runtime()?;
    let mut masked = Vec::new();
    let start = |slice: RecordBatch| {
        let masker = masker.clone();
        runtime.spawn(async move { masker.mask(&slice) })
    };
    let mut work =
        futures::stream::iter(slices.collect::<Vec<_>>()).map(start).buffered(2 * runtime.metrics().num_workers());
    while let Some(batch) =
        python.detach(|| runtime.block_on(work.try_next())).map_err(|cause| to_py_err(Error::from(cause)))?
    {
        masked.push(batch.map_err(to_py_err)?);
        python.check_signals()?;
    }
    Ok(Rows::from_batches(masker.schema(), masked))
}
