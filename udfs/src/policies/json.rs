use crate::nested::{DocumentKernel, MembersKernel};
use crate::policy::{Accepts, Example, INVALID, Policy, PolicyOption};
use crate::{Kind, PolicyTrait};

pub static POLICY: Policy = Policy {
    name: "json",
    summary: "Masks parts of a JSON, XML, `hstore`, composite, struct or map value, selected by path. A path's rule \
              applies to everything under that path. Other paths are checked like unlisted columns, and are copied \
              unchanged.",
    kinds: &[Kind::Json, Kind::Nested, Kind::Markup, Kind::Text],
    one_to_one: false,
    traits: &[PolicyTrait::MasksPaths],
    options: &[
        PolicyOption::new(
            "paths",
            Accepts::Rules,
            "A rule for each path, such as `a.b`, `l[*].s`, `*.x`, `billing_*` or `**.email`.",
        ),
        PolicyOption::new(
            "keys",
            Accepts::Rules,
            "Rules for object keys that are themselves data, selected by path. For example, `members.*` means each key \
             of the object `members`.",
        ),
        PolicyOption::new(
            "syntax",
            Accepts::Choice(&["json", "any"]),
            "In a text column, `any` also parses XML, YAML and serialized PHP values, and treats any other text as a \
             single scalar.",
        ),
        PolicyOption::new(
            "key_column",
            Accepts::Column,
            "The key column of a key-value table. Its value is used as the first segment of each path.",
        ),
        PolicyOption::new(
            "unlisted",
            Accepts::Choice(&["check", "fail", "keep"]),
            "Sets what happens to paths that have no rule. The default is the flow's setting for unlisted columns.",
        ),
        INVALID,
    ],
    example: Example { value: r#"{"id": 7, "to": ["ana@example.org"]}"#, options: r#"{"paths": {"to[*]": "email"}}"# },
    build: |setup| match setup.column_spec.kind {
        Kind::Nested => Ok(Box::new(MembersKernel::new(setup)?)),
        _ => Ok(Box::new(DocumentKernel::new(setup)?)),
    },
};
