//! Exposes rows to any Arrow library without copying them.

use std::sync::Arc;

use arrow_array::ffi::FFI_ArrowSchema;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use futures::StreamExt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::runtime::Runtime;
use veilflow_engine::arrow::datatypes::SchemaRef;
use veilflow_engine::arrow::error::ArrowError;
use veilflow_engine::{Error, MaskedTable};

use crate::to_py_err;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

#[pyclass(frozen, module = "veilflow")]
pub struct Rows {
    schema: SchemaRef,
    /// Opens a new stream of the rows. Some readers request the stream more than once.
    open_stream: Arc<dyn Fn() -> Batches + Send + Sync>,
}

impl Rows {
    pub fn from_table(table: MaskedTable, runtime: &'static Runtime) -> Self {
        let schema = table.schema();
        let open_stream = move || {
            let mut batches = table.batches();
            let to_arrow_error = |error: Error| ArrowError::ExternalError(format!("{error}; {}", error.help).into());
            Box::new(std::iter::from_fn(move || Some(runtime.block_on(batches.next())?.map_err(to_arrow_error))))
                as Batches
        };
        Self { schema, open_stream: Arc::new(open_stream) }
    }

    pub fn from_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, open_stream: Arc::new(move || Box::new(batches.clone().into_iter().map(Ok))) }
    }
}

#[pymethods]
impl Rows {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        python: Python<'py>,
        #[allow(unused_variables)] requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let reader = RecordBatchIterator::new((self.open_stream)(), self.schema.clone());
        PyCapsule::new_with_value(python, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    fn __arrow_c_schema__<'py>(&self, python: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.schema).map_err(|cause| to_py_err(Error::internal(cause)))?;
        PyCapsule::new_with_value(python, schema, c"arrow_schema")
    }
}
