//! Rewrites the qualified names in a definition's SQL, so that the definition can be created in another schema.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::tokens::{STANDARD, Token, splice, tokens};
use veilflow_connectors::{Definition, DefinitionKind, Definitions};

/// A schema, and a name in it.
pub type QualifiedName = (String, String);

pub fn quoted((schema, name): &QualifiedName) -> String {
    format!("{}.{}", quote(schema), quote(name))
}

/// Whether a type's values are the names of schema objects, as those of `regclass` are.
pub fn names_an_object(ty: &str) -> bool {
    const KINDS: [&str; 9] =
        ["class", "collation", "config", "dictionary", "oper", "operator", "proc", "procedure", "type"];
    ty.trim_end_matches("[]").strip_prefix("reg").is_some_and(|kind| KINDS.contains(&kind))
}

/// Maps each definition to its qualified name in the target.
#[derive(Default)]
pub struct NameMap {
    by_id: HashMap<String, (SourceName, QualifiedName)>,
    by_name: HashMap<SourceName, QualifiedName>,
    /// The source's names that are taken for names even inside a string with no cast, as in `to_tsvector('app.plain', x)`.
    named_in_strings: HashSet<QualifiedName>,
}

/// A name in the source, and whether it names a function. A function and a table may have the same name.
type SourceName = (QualifiedName, bool);

impl NameMap {
    /// `relocated` has further pairs of a name in the source and one in the target.
    pub fn new(
        definitions: &Definitions,
        relocated: &[(QualifiedName, QualifiedName)],
        name_of: impl Fn(usize, &str) -> QualifiedName,
    ) -> Self {
        let mut names = Self::default();
        for ((schema, name), (to, _)) in relocated {
            names.named_in_strings.insert((schema.clone(), name.clone()));
            names.by_name.insert(((schema.clone(), name.clone()), false), (to.clone(), name.clone()));
        }
        for (index, definition) in definitions.iter().enumerate() {
            let Some(schema) = &definition.schema else { continue };
            let key = |name: &String| ((schema.clone(), name.clone()), definition.kind.is_routine());
            if matches!(definition.kind, DefinitionKind::TextSearchDictionary | DefinitionKind::TextSearchConfiguration)
            {
                names.named_in_strings.insert((schema.clone(), definition.name.clone()));
            }
            let to = name_of(index, schema);
            let others = definition.other_name.iter().map(|name| (key(name), (to.0.clone(), name.clone())));
            names.by_name.extend(others.chain([(key(&definition.name), to.clone())]));
            names.by_id.insert(definition.id.clone(), (key(&definition.name), to));
        }
        names
    }

    pub fn name_of(&self, id: &str) -> Option<&QualifiedName> {
        self.by_id.get(id).map(|(_, to)| to)
    }

    fn is_name_in_string(&self, string: Token) -> bool {
        !self.named_in_strings.is_empty()
            && matches!(&canonical(&string.value())[..], [schema, dot, name] if dot == "." && self.named_in_strings.contains(&(schema.clone(), name.clone())))
    }

    /// Rewrites the names in `sql`. If two functions share a name, the one that `within` depends on is chosen.
    pub fn rewrite(&self, within: Option<&Definition>, sql: &str) -> String {
        let related = within.iter().flat_map(|definition| {
            [&definition.id].into_iter().chain(&definition.owner).chain(definition.needs.iter().map(|need| &need.on))
        });
        let related: Vec<&(SourceName, QualifiedName)> = related.filter_map(|id| self.by_id.get(id)).collect();
        let find = |key: SourceName| {
            related.iter().find(|(related_key, _)| *related_key == key).map(|(_, to)| to).or(self.by_name.get(&key))
        };
        // The server prints a view's columns as `table.column`, with no schema.
        let renamed_table = |qualifier: &String| {
            let mut tables = related.iter().filter(|_| within.is_some_and(|definition| !has_text_body(definition)));
            tables
                .find(|(((_, name), is_routine), to)| !is_routine && name == qualifier && to.1 != *name)
                .map(|(_, to)| &to.1)
        };
        let sql_tokens = tokens(&STANDARD, sql);
        let edit = |index: usize| match sql_tokens[index..] {
            [text, cast, ty, ..] if text.is_string() && cast.is("::") && names_an_object(&ty.value()) => {
                Some((text.start..text.end(), literal(&self.rewrite(within, &text.value()))))
            }
            [text, ..] if text.is_string() && self.is_name_in_string(text) => {
                Some((text.start..text.end(), literal(&self.rewrite(within, &text.value()))))
            }
            [schema, dot, name, ..]
                if dot.is(".") && !name.is_string() && (index == 0 || !sql_tokens[index - 1].is(".")) =>
            {
                // An operator such as `<->` may have several tokens.
                let symbols = sql[name.start..].split(|character| !"+-*/<>=~!@#%^&|`?".contains(character)).next();
                let name = symbols.filter(|text| !text.is_empty()).map_or(name, |text| Token { text, ..name });
                let from = (schema.value(), if symbols == Some("") { name.value() } else { name.text.into() });
                let names_table = index > 0
                    && ["INTO", "TABLE", "REFERENCES", "COPY", "relation"]
                        .iter()
                        .any(|word| sql_tokens[index - 1].is(word));
                let is_call = sql_tokens.get(index + 3).is_some_and(|next| next.is("(")) && !names_table;
                let Some(to) = find((from.clone(), is_call)).or_else(|| find((from.clone(), !is_call))) else {
                    return renamed_table(&from.0).map(|name| (schema.start..schema.end(), quote(name)));
                };
                let new_schema = if to.0.starts_with(crate::STAGING) { to.0.clone() } else { quote(&to.0) };
                let new_name = if to.1 == from.1 { name.text.into() } else { quote(&to.1) };
                (*to != from).then(|| (schema.start..name.end(), format!("{new_schema}.{new_name}")))
            }
            _ => None,
        };
        splice(sql, (0..sql_tokens.len()).filter_map(edit))
    }
}

/// A normal form that is equal for two texts that differ only in quoting and whitespace.
pub fn canonical(sql: &str) -> Vec<String> {
    tokens(&STANDARD, sql).into_iter().map(Token::value).collect()
}

/// Whether the server stores a function's body as text. Names in such a body are not updated when objects move.
pub fn has_text_body(definition: &Definition) -> bool {
    definition.kind == DefinitionKind::Function && definition.statements.iter().any(|sql| sql.trim_end().ends_with('$'))
}

/// Prepends `first` to the search path that a function sets, if it sets one. Each schema in `first` ends with a comma.
pub fn with_search_path(function: &str, first: &str) -> String {
    function.replacen("\n SET search_path TO ", &format!("\n SET search_path TO {first}"), 1)
}

/// Renames the columns that a foreign key refers to.
pub fn rename_parent_columns(sql: &str, rename: impl Fn(&str) -> Option<String>) -> String {
    let sql_tokens = tokens(&STANDARD, sql);
    let list = sql_tokens.iter().skip_while(|token| !token.is("REFERENCES")).skip_while(|token| !token.is("("));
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
        let names = NameMap::new(&vec![definition].into(), &[], |_, _| ("stage".into(), "It's".into()));
        let sql = r#"SELECT 'public."It''s"', 'public."It''s"'::regclass, public.other FROM PUBLIC . "It's" -- public."It's""#;
        let moved = r#"SELECT 'public."It''s"', '"stage"."It''s"'::regclass, public.other FROM "stage"."It's" -- public."It's""#;
        assert_eq!(names.rewrite(None, sql), moved);
    }
}
