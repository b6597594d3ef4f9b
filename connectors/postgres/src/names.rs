//! Changes the qualified names in a definition's SQL, so that it can be made in another schema than its own.

use std::collections::HashMap;

use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::tokens::{STANDARD, Token, splice, tokens};
use veilflow_connectors::{Definition, Definitions, Kind};

/// A schema, and a name in it.
pub type Place = (String, String);

pub fn quoted((schema, name): &Place) -> String {
    format!("{}.{}", quote(schema), quote(name))
}

/// Where each definition is to be found.
#[derive(Default)]
pub struct Names {
    by_id: HashMap<String, (Key, Place)>,
    by_name: HashMap<Key, Place>,
}

/// A name in the source, and whether it is a function's, as a function and a table may have the same.
type Key = (Place, bool);

impl Names {
    pub fn new(definitions: &Definitions, place_of: impl Fn(usize, &str) -> Place) -> Self {
        let mut names = Self::default();
        for (index, definition) in definitions.iter().enumerate() {
            let Some(schema) = &definition.schema else { continue };
            let key = |name: &String| ((schema.clone(), name.clone()), definition.kind.is_routine());
            let to = place_of(index, schema);
            let others = definition.other_name.iter().map(|name| (key(name), (to.0.clone(), name.clone())));
            names.by_name.extend(others.chain([(key(&definition.name), to.clone())]));
            names.by_id.insert(definition.id.clone(), (key(&definition.name), to));
        }
        names
    }

    pub fn place_of(&self, id: &str) -> Option<&Place> {
        self.by_id.get(id).map(|(_, to)| to)
    }

    /// Of two functions with one name, the one that the definition is known to need is meant.
    pub fn rewrite(&self, within: Option<&Definition>, sql: &str) -> String {
        let known = within.iter().flat_map(|definition| {
            [&definition.id].into_iter().chain(&definition.owner).chain(definition.needs.iter().map(|need| &need.on))
        });
        let known: Vec<&(Key, Place)> = known.filter_map(|id| self.by_id.get(id)).collect();
        let find = |key: Key| {
            known.iter().find(|(known_key, _)| *known_key == key).map(|(_, to)| to).or(self.by_name.get(&key))
        };
        let all = tokens(&STANDARD, sql);
        let edit = |at: usize| match all[at..] {
            [text, cast, ty, ..] if text.is_string() && cast.is("::") && ty.text.starts_with("reg") => {
                Some((text.start..text.end(), literal(&self.rewrite(within, &text.value()))))
            }
            [schema, dot, name, ..] if dot.is(".") && !name.is_string() && (at == 0 || !all[at - 1].is(".")) => {
                let from = (schema.value(), name.value());
                let names_table = at > 0
                    && ["INTO", "TABLE", "REFERENCES", "COPY", "relation"].iter().any(|word| all[at - 1].is(word));
                let is_call = all.get(at + 3).is_some_and(|next| next.is("(")) && !names_table;
                let to = find((from.clone(), is_call)).or_else(|| find((from.clone(), !is_call)))?;
                let own_schema = if to.0.starts_with(crate::STAGING) { to.0.clone() } else { quote(&to.0) };
                let own_name = if to.1 == from.1 { name.text.into() } else { quote(&to.1) };
                (*to != from).then(|| (schema.start..name.end(), format!("{own_schema}.{own_name}")))
            }
            _ => None,
        };
        splice(sql, (0..all.len()).filter_map(edit))
    }
}

/// Equal for two texts that differ only in quoting and spaces.
pub fn canonical(sql: &str) -> Vec<String> {
    tokens(&STANDARD, sql).into_iter().map(Token::value).collect()
}

/// Whether the server keeps a function's body as text, so that names in it do not follow what is moved.
pub fn has_text_body(definition: &Definition) -> bool {
    definition.kind == Kind::Function && definition.statements.iter().any(|sql| sql.trim_end().ends_with('$'))
}

/// Puts schemas, each with a comma after it, in front of the search path that a function sets, if it sets one.
pub fn with_search_path(function: &str, first: &str) -> String {
    function.replacen("\n SET search_path TO ", &format!("\n SET search_path TO {first}"), 1)
}

/// Gives other names to the columns that a foreign key refers to.
pub fn with_parent_columns(sql: &str, rename: impl Fn(&str) -> Option<String>) -> String {
    let all = tokens(&STANDARD, sql);
    let list = all.iter().skip_while(|token| !token.is("REFERENCES")).skip_while(|token| !token.is("("));
    let names = list.take_while(|token| !token.is(")"));
    splice(sql, names.filter_map(|token| Some((token.start..token.end(), quote(&rename(&token.value())?)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_change_and_text_does_not() {
        let definition =
            Definition { id: "t".into(), schema: Some("public".into()), name: "It's".into(), ..Default::default() };
        let names = Names::new(&vec![definition].into(), |_, _| ("stage".into(), "It's".into()));
        let sql = r#"SELECT 'public."It''s"', 'public."It''s"'::regclass, public.other FROM PUBLIC . "It's" -- public."It's""#;
        let moved = r#"SELECT 'public."It''s"', '"stage"."It''s"'::regclass, public.other FROM "stage"."It's" -- public."It's""#;
        assert_eq!(names.rewrite(None, sql), moved);
    }
}
