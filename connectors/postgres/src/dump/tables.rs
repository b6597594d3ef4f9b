//! Turns a dump's statements for tables, constraints and indexes into relations and definitions.

use veilflow_connectors::sql::{parse_action, quote};
use veilflow_connectors::tokens::{Token, after, before, following, span, split_list};
use veilflow_connectors::{
    Definition, DefinitionKind, Dependency, ForeignKey, Member, PortableDefinition, Shape, UniqueKey,
};

use super::index::{Indexer, Statement, id_of, identifier, qualified_name, table_name};
use super::objects::{identity, in_schema, part_id, part_of};
use crate::catalog::{Attribute, Relation, UniqueIndex};
use crate::names::QualifiedName;

const COLUMN_CLAUSES: [&str; 5] = ["DEFAULT", "NOT NULL", "COLLATE", "GENERATED", "CONSTRAINT"];
/// Clauses that `pg_dump` never writes inside a column, and that would otherwise be taken for a part of its type.
const FOREIGN_CLAUSES: [&str; 4] = ["PRIMARY KEY", "UNIQUE", "REFERENCES", "CHECK"];

fn names(list: &[&[Token]]) -> Vec<String> {
    list.iter().map(|column| column[0].value()).collect()
}

/// The names of the columns that these words mention.
fn mentioned(columns: &[Attribute], words: &[Token]) -> Vec<String> {
    let is_mentioned = |name: &String| words.iter().any(|word| !word.is_string() && word.value() == *name);
    columns.iter().map(|column| column.name.clone()).filter(is_mentioned).collect()
}

pub fn column_need(table: &str, column: &str) -> Vec<Dependency> {
    vec![Dependency { column: Some(column.into()), ..Dependency::on(table) }]
}

impl Indexer {
    /// `words` follow the table's name.
    pub fn create_table(&mut self, name: &QualifiedName, words: &[Token], statement: Statement) -> Option<()> {
        let sql = statement.sql;
        let id = id_of("relation", name);
        let (items, mut tail) = split_list(words)?;
        let mut relation =
            Relation { name: table_name(name), definition: id.clone(), kind: 'r', ..Relation::default() };
        let mut shape = Shape { is_unlogged: statement.words[1].is("UNLOGGED"), ..Shape::default() };
        let mut needs = Vec::new();
        if let Some((parents, rest)) = after(tail, "INHERITS").and_then(split_list) {
            tail = rest;
            for parent in parents {
                let parent = self.relations.get(&id_of("relation", &qualified_name(parent)?.0))?;
                let inherited: Vec<Attribute> = parent
                    .columns
                    .iter()
                    .filter(|column| relation.attribute(&column.name).is_none())
                    .cloned()
                    .collect();
                let member = |column: &Attribute| Member {
                    name: column.name.clone(),
                    is_inherited: true,
                    not_null: column.not_null.then(|| "NOT NULL".into()),
                    ..Member::default()
                };
                shape.members.extend(inherited.iter().map(member));
                relation.columns.extend(inherited.into_iter().map(|column| Attribute { is_identity: false, ..column }));
                relation.inherits.push(parent.name.clone());
                needs.push(Dependency::on(&parent.definition));
            }
        }
        let (constraints, columns): (Vec<&[Token]>, Vec<_>) =
            items.into_iter().partition(|item| item[0].is("CONSTRAINT") || item[0].is("NOT"));
        for words in &columns {
            let (column, member) = self.column(words, sql)?;
            match relation.columns.iter().position(|inherited| inherited.name == column.name) {
                Some(index) => (relation.columns[index], shape.members[index]) = (column, member),
                None => {
                    relation.columns.push(column);
                    shape.members.push(member);
                }
            }
        }
        for words in &columns {
            let inputs =
                following(words, "GENERATED ALWAYS AS (").map(|expression| mentioned(&relation.columns, expression));
            relation.columns.iter_mut().find(|column| column.name == words[0].value())?.generated_from = inputs;
        }
        if let Some(key) = after(tail, "PARTITION BY") {
            relation.kind = 'p';
            shape.partition_key = mentioned(&relation.columns, before(key.get(1..)?, &["WITH"]));
        }
        let options =
            following(tail, "WITH").map(|options| format!(" WITH {}", span(sql, options))).unwrap_or_default();
        shape.tail = Some(span(sql, before(tail, &["WITH"])))
            .filter(|key| !key.is_empty())
            .map(|key| format!(" {key}"))
            .unwrap_or_default()
            + &options;
        self.relations.insert(id.clone(), relation);
        self.define(Definition {
            statements: Vec::new(),
            shape: Some(shape),
            needs,
            ..in_schema(DefinitionKind::Table, "relation", name, sql)
        });
        for words in columns.iter().filter(|words| following(words, "AS IDENTITY").is_none()) {
            if let Some(expression) = following(words, "DEFAULT") {
                self.set_default(&id, &words[0].value(), span(sql, before(expression, &COLUMN_CLAUSES[1..])))?;
            }
        }
        constraints.into_iter().try_for_each(|words| {
            self.add_constraint(&id, words, &format!("ALTER TABLE {} ADD {}", identity(&id), span(sql, words)), sql)
        })
    }

    fn column(&mut self, words: &[Token], sql: &str) -> Option<(Attribute, Member)> {
        let (name, words) = words.split_first()?;
        if FOREIGN_CLAUSES.iter().any(|clause| following(words, clause).is_some()) {
            return None;
        }
        let ty = Some(before(words, &COLUMN_CLAUSES)).filter(|ty| !ty.is_empty())?;
        let (type_oid, modifier) = self.types.resolve(ty);
        let collation = following(words, "COLLATE")
            .map(|rest| span(sql, before(rest, &COLUMN_CLAUSES)).trim_start_matches("pg_catalog."));
        let generated = following(words, "GENERATED ALWAYS AS").and_then(split_list);
        let not_null = following(words, "NOT NULL").is_some();
        let is_case_blind = |name: &str| {
            self.definitions
                .get(&format!("collation {name}"))
                .is_some_and(|collation| collation.statements.concat().contains("deterministic = false"))
        };
        let column = Attribute {
            name: name.value(),
            type_oid,
            modifier,
            type_name: span(sql, ty).into(),
            not_null,
            readable: Some(true),
            ignores_case: collation.is_some_and(is_case_blind),
            collation: collation.map(String::from),
            is_identity: following(words, "AS IDENTITY").is_some(),
            expression: generated.as_ref().and_then(|(items, _)| Some(span(sql, items.first()?).into())),
            ..Attribute::default()
        };
        let constraint = following(words, "CONSTRAINT")
            .and_then(<[Token]>::first)
            .map(|name| format!("CONSTRAINT {} ", name.text))
            .unwrap_or_default();
        let member = Member {
            name: name.value(),
            not_null: not_null.then(|| constraint + "NOT NULL"),
            domain_forbids_null: self.types.types.not_null(type_oid),
            is_virtual: generated.is_some_and(|(_, rest)| after(rest, "STORED").is_none()),
            ..Member::default()
        };
        Some((column, member))
    }

    pub fn attribute(&mut self, table: &str, column: &str) -> Option<&mut Attribute> {
        self.relations.get_mut(table)?.columns.iter_mut().find(|attribute| attribute.name == column)
    }

    pub fn set_default(&mut self, table: &str, column: &str, expression: &str) -> Option<()> {
        // `--quote-all-identifiers` quotes these too.
        let expression = &expression.replace(r#""nextval"("#, "nextval(").replace(r#"::"regclass""#, "::regclass");
        if let Some(attribute) = self.attribute(table, column) {
            attribute.expression = Some(expression.into());
        }
        let set =
            format!("ALTER TABLE ONLY {} ALTER COLUMN {} SET DEFAULT {expression}", identity(table), quote(column));
        let default = part_of(
            table,
            DefinitionKind::Default,
            format!("default {}.{}", identity(table), identifier(column)),
            column,
            &set,
        );
        self.definitions
            .contains_key(table)
            .then(|| self.define(Definition { needs: column_need(table, column), ..default }))
    }

    pub fn set_not_null(&mut self, table: &str, column: &str) -> Option<()> {
        self.attribute(table, column)?.not_null = true;
        let members = &mut self.definitions.get_mut(table)?.shape.as_mut()?.members;
        members.iter_mut().find(|member| member.name == column)?.not_null = Some("NOT NULL".into());
        Some(())
    }

    /// `words` are the constraint's clause within `sql`, and `add` is the statement that adds it.
    pub fn add_constraint(&mut self, table: &str, words: &[Token], add: &str, sql: &str) -> Option<()> {
        use DefinitionKind::*;
        let (name, rule) = match words {
            [keyword, name, rule @ ..] if keyword.is("CONSTRAINT") => (name.value(), rule),
            rule => (format!("{}_{}", self.definitions.get(table)?.name, self.definitions.len()), rule),
        };
        if let Some([column, rest @ ..]) = after(rule, "NOT NULL")
            && following(rest, "NOT VALID").is_none()
        {
            return self.set_not_null(table, &column.value());
        }
        let list = rule.iter().position(|word| word.is("(")).and_then(|start| split_list(&rule[start..]));
        let is_unchecked = following(rule, "NOT VALID").or(following(rule, "NOT ENFORCED")).is_some();
        let relation = self.relations.get_mut(table)?;
        let constraint =
            |kind| Definition { is_unchecked, ..part_of(table, kind, part_id("constraint", &name, table), &name, add) };
        let definition = match (rule.first()?.value().as_str(), list) {
            ("not", _) => constraint(Check),
            ("check", Some((items, _))) => {
                let condition = PortableDefinition::Check(span(sql, items.first()?).into());
                Definition { portable: (!is_unchecked).then_some(condition), ..constraint(Check) }
            }
            ("foreign", Some((columns, rest))) => {
                let (parent, rest) = qualified_name(after(rest, "REFERENCES")?)?;
                let (parent_columns, rest) = split_list(rest)?;
                let action = |event| {
                    let words = following(rest, event).unwrap_or_default();
                    parse_action(
                        ["CASCADE", "RESTRICT", "SET NULL", "SET DEFAULT"]
                            .into_iter()
                            .find(|action| after(words, action).is_some())
                            .unwrap_or_default(),
                    )
                };
                let key = veilflow_connectors::ForeignKey {
                    name: Some(name.clone()),
                    columns: names(&columns),
                    parent: table_name(&parent),
                    parent_columns: names(&parent_columns),
                    on_update: action("ON UPDATE"),
                    on_delete: action("ON DELETE"),
                    enforced: !is_unchecked,
                };
                let needs = key_needs(table, &id_of("relation", &parent), &key);
                relation.foreign_keys.push(key);
                Definition { needs, portable: Some(PortableDefinition::Key), ..constraint(DefinitionKind::ForeignKey) }
            }
            (word @ ("primary" | "unique" | "exclude"), Some((columns, _))) => {
                let kind = match word {
                    "primary" => PrimaryKey,
                    "unique" => UniqueConstraint,
                    _ => ExclusionConstraint,
                };
                if kind != ExclusionConstraint {
                    let key = UniqueKey { name: Some(name.clone()), columns: names(&columns), indirect: false };
                    relation.indexed.extend(key.columns.first().cloned());
                    relation.unique_keys.push(crate::catalog::UniqueIndex { is_primary: kind == PrimaryKey, key });
                }
                let index = in_schema(kind, "relation", &(self.definitions.get(table)?.schema.clone()?, name), add);
                Definition {
                    owner: Some(table.into()),
                    portable: (kind != ExclusionConstraint).then_some(PortableDefinition::Key),
                    ..index
                }
            }
            _ => return None,
        };
        self.define(definition);
        Some(())
    }

    /// `words` start at the index's name.
    pub fn create_index(&mut self, words: &[Token], statement: Statement) -> Option<()> {
        let name = words.first()?.value();
        let on = following(words, "ON")?;
        let (table, rest) = qualified_name(after(on, "ONLY").unwrap_or(on))?;
        let is_btree = after(rest, "USING").is_none_or(|method| after(method, "btree").is_some());
        let list = &rest[rest.iter().position(|word| word.is("("))?..];
        let (items, rest) = split_list(list)?;
        let id = id_of("relation", &table);
        let relation = self.relations.get_mut(&id)?;
        let is_column =
            |item: &&[Token]| relation.attribute(&item[0].value()).is_some() && after(&item[1..], "(").is_none();
        let is_plain = items.iter().all(is_column) && following(rest, "WHERE").is_none();
        let is_unique = statement.words[1].is("UNIQUE");
        if is_unique {
            let columns =
                if is_plain { names(&items) } else { mentioned(&relation.columns, &list[..list.len() - rest.len()]) };
            relation.unique_keys.push(UniqueIndex {
                is_primary: false,
                key: UniqueKey { name: Some(name.clone()), columns, indirect: !is_plain },
            });
        }
        let columns = items.iter().map(|item| (item[0].value(), following(item, "DESC").is_some())).collect();
        let (kind, portable) = if is_unique {
            (DefinitionKind::UniqueIndex, PortableDefinition::Key)
        } else {
            (DefinitionKind::Index, PortableDefinition::Index(columns))
        };
        let index = in_schema(kind, "relation", &(table.0, name), statement.sql);
        self.define(Definition { owner: Some(id), portable: (is_plain && is_btree).then_some(portable), ..index });
        Some(())
    }
}

fn key_needs(child: &str, parent: &str, key: &ForeignKey) -> Vec<Dependency> {
    let of_child = key.columns.iter().flat_map(|column| column_need(child, column));
    of_child.chain(key.parent_columns.iter().flat_map(|column| column_need(parent, column))).collect()
}
