use crate::Kind;
use crate::nested::{DocumentKernel, MembersKernel};
use crate::policy::{Accepts, Example, INVALID, Policy, PolicyOption};

pub static POLICY: Policy = Policy {
    name: "json",
    summary: "Masks the parts of JSON, XML or `hstore`, of a composite or struct, or of a map, by path. A path's rule \
              covers all that lies under it. Other paths are checked like unlisted columns, and stay exactly as they were.",
    kinds: &[Kind::Json, Kind::Nested, Kind::Markup, Kind::Text],
    one_to_one: false,
    options: &[
        PolicyOption::new(
            "paths",
            Accepts::Rules,
            "A rule for each path, such as `a.b`, `l[*].s`, `*.x`, `billing_*` or `**.email`.",
        ),
        PolicyOption::new(
            "keys",
            Accepts::Rules,
            "A rule for keys that are data, by their own paths: `members.*` is each key of the object `members`.",
        ),
        PolicyOption::new(
            "syntax",
            Accepts::Choice(&["json", "any"]),
            "For text, `any` also reads XML, YAML and PHP's serialized values, and takes other text for one scalar.",
        ),
        PolicyOption::new(
            "key_column",
            Accepts::Column,
            "For a table of keys and values: the column whose value is the first name of each path.",
        ),
        PolicyOption::new(
            "unlisted",
            Accepts::Choice(&["check", "fail", "keep"]),
            "For paths with no rule; unless given, as for the flow's columns.",
        ),
        INVALID,
    ],
    example: Example { value: r#"{"id": 7, "to": ["ana@example.org"]}"#, options: r#"{"paths": {"to[*]": "email"}}"# },
    build: |setup| match setup.slot.kind {
        Kind::Nested => Ok(Box::new(MembersKernel::new(setup)?)),
        _ => Ok(Box::new(DocumentKernel::new(setup)?)),
    },
};
