//! Masks the fields of structs and the values of maps, at any depth and through lists.

use arrow::array::{Array, ArrayRef, make_array};
use arrow::datatypes::DataType;

use super::path::Step;
use super::unlisted_paths::{UnlistedPath, UnlistedPathCheck, refuse};
use super::{PathRules, PathValues, refused};
use crate::policy::{Kernel, Masked, Setup};
use crate::{ColumnSpec, Kind, Mask, MaskError, Rule, RuleError};

enum Part {
    Masked(Mask),
    Unlisted(Vec<Step>, ColumnSpec),
    /// A struct's fields, or a map's values.
    Nested(Vec<Step>, Vec<Part>),
}

pub(crate) struct MembersKernel {
    root: Part,
    watch: Option<UnlistedPathCheck>,
}

impl MembersKernel {
    pub fn new(setup: &Setup) -> Result<Self, RuleError> {
        let paths = PathRules::of(setup.rule, "paths")?.through_lists();
        if let Some(option) = ["keys", "key_column"].into_iter().find(|option| setup.rule.value(option).is_some()) {
            return Err(RuleError::new(
                format!("`{option}` is for documents, and not for structs or maps"),
                "leave it out",
            )
            .at(option));
        }
        let mut used = vec![false; paths.0.len()];
        let root = Self::part(Vec::new(), setup.column_spec, &paths, &mut used, setup)?;
        match used.iter().position(|used| !used) {
            Some(unused) => Err(refused(
                &paths.0[unused].0,
                RuleError::new("it matches no field", "check its spelling; a map's values are `*`"),
            )),
            None => Ok(Self { root, watch: UnlistedPathCheck::new(setup) }),
        }
    }

    fn part(
        path: Vec<Step>,
        column_spec: &ColumnSpec,
        paths: &PathRules,
        used: &mut [bool],
        setup: &Setup,
    ) -> Result<Part, RuleError> {
        let covering = paths.covering_rule(&path).inspect(|&index| used[index] = true).map(|index| &paths.0[index]);
        match covering.filter(|(_, rule)| column_spec.kind != Kind::Nested || rule.makes_nulls()) {
            Some((pattern, rule)) => {
                setup.part(rule, column_spec).map(Part::Masked).map_err(|refusal| refused(pattern, refusal))
            }
            None if column_spec.kind != Kind::Nested => Ok(Part::Unlisted(path, column_spec.clone())),
            None => {
                let members = column_spec.members.iter().map(|(name, column_spec)| {
                    let step = name.clone().map_or(Step::AnyName, Step::Name);
                    Self::part([path.as_slice(), &[step]].concat(), column_spec, paths, used, setup)
                });
                members.collect::<Result<_, _>>().map(|members| Part::Nested(path.clone(), members))
            }
        }
    }

    fn apply(&self, part: &Part, values: &ArrayRef, unlisted: &mut Vec<UnlistedPath>) -> Result<ArrayRef, MaskError> {
        let (path, members) = match part {
            Part::Masked(mask) => return mask.apply(values, &[]),
            Part::Unlisted(path, column_spec) => {
                unlisted.extend(self.watch.as_ref().and_then(|watch| watch.check_values(path, column_spec, values)));
                return Ok(values.clone());
            }
            Part::Nested(path, members) => (path, members),
        };
        let with_children = |values: &ArrayRef, children: Vec<ArrayRef>| -> Result<ArrayRef, MaskError> {
            let children = children.iter().map(|child| child.to_data()).collect();
            Ok(make_array(values.to_data().into_builder().child_data(children).build()?))
        };
        let child_arrays = children(values);
        let masked = match values.data_type() {
            DataType::Struct(_) => members
                .iter()
                .zip(&child_arrays)
                .map(|(member, values)| self.apply(member, values, unlisted))
                .collect::<Result<_, _>>()?,
            DataType::Map(..) => {
                let pair = children(&child_arrays[0]);
                unlisted.extend(self.watch.as_ref().and_then(|watch| watch.check_keys(&pair[0], |_| path)));
                vec![with_children(
                    &child_arrays[0],
                    vec![pair[0].clone(), self.apply(&members[0], &pair[1], unlisted)?],
                )?]
            }
            _ => vec![self.apply(part, &child_arrays[0], unlisted)?],
        };
        with_children(values, masked)
    }
}

impl Kernel for MembersKernel {
    fn mask(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Masked, MaskError> {
        let mut unlisted = Vec::new();
        let masked = self.apply(&self.root, values, &mut unlisted)?;
        refuse(unlisted).map(|()| Masked::all_valid(masked))
    }

    fn takes_any_layout(&self) -> bool {
        true
    }

    fn unlisted_path_check(&self) -> Option<&UnlistedPathCheck> {
        self.watch.as_ref()
    }

    fn parts(&self, values: &ArrayRef, _: &[ArrayRef]) -> Result<Vec<(&Rule, ArrayRef)>, MaskError> {
        let mut pending = vec![(&self.root, values.clone())];
        let mut parts = Vec::new();
        while let Some((part, values)) = pending.pop() {
            match part {
                Part::Masked(mask) => parts.push((mask.rule(), values)),
                Part::Nested(_, members) => pending.extend(members.iter().zip(members_of(&values).1)),
                Part::Unlisted(..) => {}
            }
        }
        Ok(parts)
    }
}

fn children(values: &ArrayRef) -> Vec<ArrayRef> {
    values.to_data().child_data().iter().cloned().map(make_array).collect()
}

/// Returns the keys and values of a map, or the fields of a struct, looking through any enclosing lists.
fn members_of(values: &ArrayRef) -> (Option<ArrayRef>, Vec<ArrayRef>) {
    let mut children = children(values);
    match values.data_type() {
        DataType::Struct(_) => (None, children),
        DataType::Map(..) => {
            let mut pair = self::children(&children[0]);
            (Some(pair.remove(0)), pair)
        }
        _ => children.pop().map_or((None, Vec::new()), |elements| members_of(&elements)),
    }
}

/// Adds the path and values of each field to `values_found`, and the path and keys of each map to `keys_found`.
pub fn leaves(
    path: Vec<Step>,
    column_spec: &ColumnSpec,
    values: &ArrayRef,
    values_found: &mut Vec<PathValues>,
    keys_found: &mut Vec<PathValues>,
) {
    if column_spec.kind != Kind::Nested {
        return values_found.push(PathValues {
            path,
            count: values.len(),
            scalars: Some((column_spec.clone(), values.clone())),
        });
    }
    let (keys, members) = members_of(values);
    keys_found.extend(keys.map(|keys| PathValues {
        path: [path.as_slice(), &[Step::AnyName]].concat(),
        count: keys.len(),
        scalars: Some((ColumnSpec::of(keys.data_type()), keys)),
    }));
    for ((name, column_spec), values) in column_spec.members.iter().zip(members) {
        let step = name.clone().map_or(Step::AnyName, Step::Name);
        leaves([path.as_slice(), &[step]].concat(), column_spec, &values, values_found, keys_found);
    }
}
