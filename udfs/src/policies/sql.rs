use crate::RuleError;
use crate::policy::{Accepts, Example, Policy, PolicyOption};

pub static POLICY: Policy = Policy {
    name: "sql",
    summary: "Evaluates a DataFusion expression on the source row. The result is cast to the column's type and \
              truncated to its length. The expression may call `mask_<policy>(value)` or \
              `mask_<policy>(value, '{\"option\": ...}')`, and must handle NULLs itself.",
    kinds: &[],
    one_to_one: false,
    traits: &[],
    options: &[PolicyOption::new("expression", Accepts::Text, "The expression. Required.")],
    example: Example {
        value: "",
        options: r#"{"expression": "lower(mask_first_name(first_name)) || '@example.com'"}"#,
    },
    // The planner puts the expression itself in the plan.
    build: |_| Err(RuleError::new("`sql` needs a whole row", "use it as a column's own rule in a flow")),
};
