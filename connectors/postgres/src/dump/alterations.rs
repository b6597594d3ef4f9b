//! Applies a dump's ALTER statements to the objects that it has created.

use veilflow_connectors::tokens::{Token, after, following, span};
use veilflow_connectors::{Definition, DefinitionKind, Dependency};

use super::index::{Indexer, Statement, id_of, identifier, qualified_name};
use super::objects::{identity, in_schema, part_id, part_of, sequence_statement};
use super::tables::column_need;

impl Indexer {
    pub fn alter(&mut self, Statement { sql, words }: Statement) -> Option<()> {
        let subject = |phrase: &str, class: &str| {
            let rest = after(&words[1..], phrase)?;
            let rest = after(rest, "IF EXISTS").unwrap_or(rest);
            let (name, rest) = qualified_name(after(rest, "ONLY").unwrap_or(rest))?;
            Some((id_of(class, &name), rest))
        };
        // Owners and grants are not copied, and `--clean` drops constraints before it has created anything.
        if following(words, "OWNER TO").is_some()
            || after(words, "ALTER DEFAULT PRIVILEGES").is_some()
            || following(words, "DROP").is_some()
        {
            return Some(());
        }
        if let Some((table, action)) = subject("TABLE", "relation")
            .or_else(|| subject("VIEW", "relation"))
            .or_else(|| subject("MATERIALIZED VIEW", "relation"))
        {
            return if self.definitions.contains_key(&table) {
                self.alter_table(&table, action, sql)
            } else {
                Some(())
            };
        } else if let Some((sequence, action)) = subject("SEQUENCE", "relation") {
            return match after(action, "OWNED BY") {
                Some(column) => self.own_sequence(&sequence, column, sql),
                None => self.append(&sequence, sql),
            };
        } else if let Some((index, action)) = subject("INDEX", "relation") {
            let Some((child, _)) = after(action, "ATTACH PARTITION").and_then(qualified_name) else {
                return self.append(&index, sql);
            };
            let child = id_of("relation", &child);
            self.definitions.get_mut(&child)?.needs.push(Dependency::on(&index));
            return self.append(&child, sql);
        } else if let Some((domain, action)) = subject("DOMAIN", "type") {
            return self.add_domain_check(&domain, after(action, "ADD")?, sql);
        } else if let Some((id, _)) =
            subject("TEXT SEARCH CONFIGURATION", "configuration").or_else(|| subject("STATISTICS", "statistics"))
        {
            return self.append(&id, sql);
        } else if let Some(setting) = after(words, "ALTER DATABASE").and_then(|rest| following(rest, "SET")) {
            let name = setting.first()?.value();
            self.define(Definition { id: format!("database setting {name}"), name, ..Definition::default() });
        }
        // What remains alters objects that are already listed as left out, such as publications.
        Some(())
    }

    fn append(&mut self, id: &str, sql: &str) -> Option<()> {
        self.definitions.get_mut(id).map(|definition| definition.statements.push(sql.into()))
    }

    fn own_sequence(&mut self, sequence: &str, column: &[Token], sql: &str) -> Option<()> {
        let (table, rest) = qualified_name(column)?;
        let table = id_of("relation", &table);
        let needs = [column_need(&table, &after(rest, ".")?.first()?.value()), vec![Dependency::on(sequence)]].concat();
        let owned = self.definitions.get_mut(sequence)?;
        owned.is_auxiliary = true;
        let ownership =
            part_of(&table, DefinitionKind::Ownership, format!("ownership {}", identity(sequence)), &owned.name, sql);
        self.define(Definition { needs, ..ownership });
        Some(())
    }

    fn alter_table(&mut self, table: &str, action: &[Token], sql: &str) -> Option<()> {
        let last = action.last()?.value();
        if let Some(constraint) = after(action, "ADD") {
            self.add_constraint(table, constraint, sql, sql)
        } else if let Some([column, action @ ..]) = after(action, "ALTER COLUMN") {
            self.alter_column(table, &column.value(), action, sql)
        } else if let Some((partition, _)) = after(action, "ATTACH PARTITION").and_then(qualified_name) {
            let partition = id_of("relation", &partition);
            // A foreign table is already listed as left out.
            if self.append(&partition, sql).is_some() {
                self.parents.insert(partition, table.into());
            }
            Some(())
        } else if after(action, "CLUSTER ON").or(after(action, "REPLICA IDENTITY USING INDEX")).is_some() {
            self.append(&id_of("relation", &(self.definitions.get(table)?.schema.clone()?, last)), sql)
        } else if after(action, "REPLICA IDENTITY").is_some() {
            self.append(table, sql)
        } else if following(action, "ROW LEVEL SECURITY").is_some() {
            let id = format!("security {}", identity(table));
            if self.append(&id, sql).is_none() {
                self.define(part_of(table, DefinitionKind::RowSecurity, id, "setting", sql));
            }
            Some(())
        } else if let Some(class) = ["trigger", "rule"].into_iter().find(|class| following(action, class).is_some()) {
            // `--disable-triggers` names ALL, and a partition's trigger is not defined by itself.
            self.append(&part_id(class, &last, table), sql).or(Some(()))
        } else if let Some([old, _, _]) = after(action, "RENAME") {
            let earlier = self.renames.iter().find(|((id, _), name)| id == table && **name == old.value());
            let first_name = earlier.map_or_else(|| old.value(), |((_, first), _)| first.clone());
            self.renames.insert((table.into(), first_name), last);
            Some(())
        } else {
            None
        }
    }

    fn alter_column(&mut self, table: &str, column: &str, action: &[Token], sql: &str) -> Option<()> {
        let definition = if let Some(expression) = after(action, "SET DEFAULT") {
            return self.set_default(table, column, span(sql, expression));
        } else if after(action, "SET NOT NULL").is_some() {
            return self.set_not_null(table, column);
        } else if let Some(options) = following(action, "AS IDENTITY (") {
            self.attribute(table, column)?.is_identity = true;
            let name = qualified_name(after(options, "SEQUENCE NAME")?)?.0;
            Definition {
                owner: Some(table.into()),
                ..in_schema(DefinitionKind::Identity, "relation", &name, &sequence_statement(sql))
            }
        } else {
            let id = format!("setting {}.{}", identity(table), identifier(column));
            if self.append(&id, sql).is_some() {
                return Some(());
            }
            part_of(table, DefinitionKind::Setting, id, column, sql)
        };
        self.define(Definition { needs: column_need(table, column), ..definition });
        Some(())
    }
}
