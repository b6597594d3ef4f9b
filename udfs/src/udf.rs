//! Masks as DataFusion scalar functions.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::DataType;
use datafusion_common::{DataFusionError, Result, plan_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::{ColumnSpec, Key, Mask, MaskError, POLICIES, Policy, Rule};

/// The error that a masking function returns, wrapped in [`DataFusionError::External`].
#[derive(Debug, thiserror::Error)]
#[error("{column}: {cause}")]
pub struct ColumnError {
    pub column: String,
    pub cause: MaskError,
}

/// Creates the function `mask_<policy>(value, row columns...)`, bound to one column.
pub fn mask_udf(mask: Arc<Mask>, column: String) -> ScalarUDF {
    let volatility = if mask.rule().is_repeatable() { Volatility::Immutable } else { Volatility::Volatile };
    let name = mask.function_name();
    let signature = Signature::variadic_any(volatility);
    ScalarUDF::new_from_impl(MaskUdf { name, signature, masks: Arc::new(Masks::Bound(mask, column)) })
}

/// Creates the SQL function `mask_<policy>(value [, options as JSON [, row columns...]])` for each policy.
pub fn mask_functions(key: &Key) -> impl Iterator<Item = ScalarUDF> {
    POLICIES.iter().map(|policy| function(policy, key, false))
}

/// Creates the SQL function `unmask_<policy>` for each one-to-one policy, with the same arguments as `mask_<policy>`.
/// Anyone who can call these functions can read the original data.
pub fn unmask_functions(key: &Key) -> impl Iterator<Item = ScalarUDF> {
    POLICIES.iter().filter(|policy| policy.one_to_one).map(|policy| function(policy, key, true))
}

fn function(policy: &'static Policy, key: &Key, inverts: bool) -> ScalarUDF {
    let name = format!("{}mask_{}", if inverts { "un" } else { "" }, policy.name);
    let masks = Masks::ByCall { policy, key: key.clone(), inverts, built: Mutex::default() };
    ScalarUDF::new_from_impl(MaskUdf {
        name,
        signature: Signature::variadic_any(Volatility::Volatile),
        masks: Arc::new(masks),
    })
}

enum Masks {
    Bound(Arc<Mask>, String),
    /// A mask is built and cached for each data type and set of options that the function is called with.
    ByCall {
        policy: &'static Policy,
        key: Key,
        inverts: bool,
        built: Mutex<HashMap<(DataType, String), Arc<Mask>>>,
    },
}

struct MaskUdf {
    name: String,
    signature: Signature,
    masks: Arc<Masks>,
}

impl MaskUdf {
    /// Returns the mask for a call, the name to use in errors, and the index of the first row column in the arguments.
    fn mask(&self, arguments: &[ColumnarValue]) -> Result<(Arc<Mask>, &str, usize)> {
        let (policy, key, inverts, built) = match &*self.masks {
            Masks::Bound(mask, column) => return Ok((mask.clone(), column, 1)),
            Masks::ByCall { policy, key, inverts, built } => (policy, key, *inverts, built),
        };
        let options = match arguments.get(1) {
            None => Some("{}"),
            Some(ColumnarValue::Scalar(options)) => options.try_as_str().flatten(),
            Some(_) => None,
        };
        let malformed = || plan_datafusion_err!("the options of {} must be one JSON object in quotes", self.name);
        let call = (arguments[0].data_type(), options.ok_or_else(malformed)?.to_owned());
        let mut built = built.lock().unwrap_or_else(PoisonError::into_inner);
        if !built.contains_key(&call) {
            let options =
                serde_json::from_str(&call.1).ok().filter(serde_json::Value::is_object).ok_or_else(malformed)?;
            let build = if inverts { Mask::inverse } else { Mask::new };
            let mask =
                Rule::with_options(policy.name, &options).and_then(|rule| build(&rule, &ColumnSpec::of(&call.0), key));
            built.insert(
                call.clone(),
                Arc::new(mask.map_err(|refusal| plan_datafusion_err!("{}: {refusal}", self.name))?),
            );
        }
        Ok((built[&call].clone(), &self.name, 2))
    }
}

impl std::fmt::Debug for MaskUdf {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for MaskUdf {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.masks, &other.masks)
    }
}

impl Eq for MaskUdf {}

impl Hash for MaskUdf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for MaskUdf {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        arguments.first().cloned().ok_or_else(|| plan_datafusion_err!("{} needs a value to mask", self.name))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mask, column, first_row_column) = self.mask(&call.args)?;
        let row = call.args.iter().skip(first_row_column).map(|column| column.to_array(call.number_rows));
        let masked = mask.apply(&call.args[0].to_array(call.number_rows)?, &row.collect::<Result<Vec<_>>>()?);
        let failed = |cause| DataFusionError::External(Box::new(ColumnError { column: column.into(), cause }));
        masked.map(ColumnarValue::Array).map_err(failed)
    }
}
