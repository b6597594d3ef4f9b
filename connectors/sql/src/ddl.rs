//! Writes the statements that create a table and its keys, from the native definition if the source is the same system,
//! or else from the neutral one.

use std::collections::HashSet;

use veilflow_connectors::sql::action_name;
use veilflow_connectors::tokens::{MYSQL, splice, tokens};
use veilflow_connectors::{
    Column, ColumnDefault, Definition, DefinitionKind, Diagnostic, ForeignKey, Index, NativeColumn, PortableDefinition,
    Table, Type, UniqueKey,
};

use crate::Dialect;

/// The type of a column in a table that is to be created.
pub fn column_type(dialect: &Dialect, table: &Table, column: &Column) -> String {
    if let Some(native) = column.native_in(dialect.system) {
        return native.type_name.clone();
    }
    let chars = |column: &Column| match column.ty {
        Type::Text { max_chars: Some(length), .. } if length <= dialect.types.varchar.1 => length,
        _ => 0,
    };
    let is_key = is_key(table, column);
    let overflows = || table.columns.iter().map(chars).sum::<u32>() > dialect.types.max_row_chars;
    dialect.types.of(if !is_key && chars(column) > 32 && overflows() { &Type::TEXT } else { &column.ty }, is_key)
}

fn is_key(table: &Table, column: &Column) -> bool {
    let unique = table.keys().filter(|key| !key.indirect).map(|key| &key.columns);
    unique.chain(table.foreign_keys.iter().map(|key| &key.columns)).any(|names| names.contains(&column.name))
}

/// Returns a column as it will be created in the target.
pub fn as_created(dialect: &Dialect, table: &Table, column: &Column) -> Column {
    let type_name = column_type(dialect, table, column);
    let ty = dialect.parse_native_type(&type_name).neutral();
    let native = column.native_in(dialect.system).cloned();
    let native = native.unwrap_or(NativeColumn { system: dialect.system.into(), type_name, ..NativeColumn::default() });
    Column { ty, native: Some(native), ..column.clone() }
}

/// Returns a column's name, type and collation, with no constraint or default.
pub fn bare_column(dialect: &Dialect, column: &Column) -> String {
    let native = column.native.clone().unwrap_or_default();
    let collation = native.collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default();
    format!("{} {}{collation}", dialect.quote(&column.name), native.type_name)
}

/// Returns the DDL of a hidden table that stages values for these columns.
pub fn create_stage(dialect: &Dialect, stage: &str, columns: &[Column]) -> String {
    let clauses: Vec<_> = columns.iter().map(|column| bare_column(dialect, column) + dialect.types.nullable).collect();
    dialect.create_hidden_table(stage, &clauses.join(", "))
}

/// Whether a column of a new table is created as an identity column.
pub fn is_identity(dialect: &Dialect, table: &Table, column: &Column) -> bool {
    let is_row_key = table.primary_key.iter().any(|key| key.columns == [column.name.clone()]);
    let is_integer = matches!(as_created(dialect, table, column).ty, Type::Integer { .. });
    column.counts_up && dialect.write_dialect.identity.is_some() && is_integer && is_row_key
}

/// Builds the DDL of new tables, giving their keys and indexes names that are not yet used in the target.
pub struct DdlBuilder {
    pub dialect: &'static Dialect,
    /// The key and index names that are in use, in lower case.
    pub used_names: HashSet<String>,
    /// Whether checks are added only in the commit, because old tables hold their names until then.
    pub defers_checks: bool,
    /// Whether CREATE TABLE gets all the keys, foreign keys included, as in a dump.
    pub inlines_keys: bool,
    pub warnings: Vec<Diagnostic>,
}

pub struct TableDdl {
    pub create: String,
    /// The statements to run after the rows are loaded.
    pub indexes: Vec<String>,
    /// See [`DdlBuilder::defers_checks`].
    pub deferred_checks: Option<String>,
}

impl DdlBuilder {
    fn unused_name(&mut self, wanted: &str, table: &Table) -> String {
        let numbered = (2..).map(|number| format!("{wanted}_{number}"));
        let names = [wanted.to_owned(), format!("{}_{wanted}", table.name.name)].into_iter().chain(numbered);
        let mut names = names.map(|name| {
            name[name.ceil_char_boundary(name.len().saturating_sub(self.dialect.max_name_bytes))..].to_owned()
        });
        names
            .find(|name| !name.eq_ignore_ascii_case("primary") && self.used_names.insert(name.to_lowercase()))
            .unwrap_or_default()
    }

    fn index_name(&mut self, wanted: &str, table: &Table) -> String {
        let name = if self.dialect.write_dialect.index_names_are_local {
            wanted.into()
        } else {
            self.unused_name(wanted, table)
        };
        self.dialect.quote(&name)
    }

    /// `definitions` has the table's definition in this system, if there is one, and those of its parts.
    pub fn table(&mut self, table: &Table, definitions: &[&Definition], stage: &str) -> TableDdl {
        let dialect = self.dialect;
        let shape = definitions.iter().find_map(|definition| definition.shape.as_ref());
        let native_clause = |column: &Column| {
            let member = shape?.members.iter().find(|member| member.name == column.defined_name())?;
            let is_same = member.not_null.is_some() != column.nullable
                && column.was_generated == column.generated_from.is_some()
                && !(column.counts_up && column.absent && table.primary_key.is_none());
            let clause = rename_columns(dialect, member.clause.as_ref().filter(|_| is_same)?, table);
            Some(format!("{} {clause}", dialect.quote(&column.name)))
        };
        let mut members: Vec<String> = table
            .columns
            .iter()
            .map(|column| native_clause(column).unwrap_or_else(|| self.column(table, column)))
            .collect();
        let mut indexes = Vec::new();
        let (primary, mut others) =
            match shape.is_some_and(|shape| shape.members.iter().any(|member| member.clause.is_some())) {
                true => self.native_keys(table, definitions),
                false => self.portable_keys(table, stage, &mut indexes),
            };
        let add = |clauses: &[String]| format!("ALTER TABLE {stage} ADD {}", clauses.join(", ADD "));
        let is_check = |clause: &mut String| tokens(&MYSQL, clause).get(2).is_some_and(|word| word.is("CHECK"));
        let checks: Vec<String> = others.extract_if(.., |clause| self.defers_checks && is_check(clause)).collect();
        // An auto-increment column must have its index when the table is created.
        let auto_increments_outside_key = table.columns.iter().any(|column| {
            column.counts_up
                && table.primary_key.iter().all(|key| key.columns[0] != column.name)
                && native_clause(column).is_some()
        });
        match (dialect.write_dialect.key_first, primary.is_none() || auto_increments_outside_key || self.inlines_keys) {
            (true, true) => members.extend(primary.into_iter().chain(others)),
            (true, false) => {
                members.extend(primary);
                let (alone, together): (Vec<_>, Vec<_>) =
                    others.into_iter().partition(|clause| clause.starts_with("FULLTEXT"));
                indexes.extend(together.chunks(64).chain(alone.chunks(1)).map(add));
            }
            (false, _) => indexes.extend(primary.into_iter().chain(others).map(|clause| add(&[clause]))),
        }
        let inlined = table.foreign_keys.iter().filter(|_| self.inlines_keys).collect::<Vec<_>>();
        members.extend(inlined.into_iter().map(|key| foreign_key_clause(dialect, &self.with_unused_name(key, table))));
        indexes.extend(self.plain_indexes(table, definitions, stage));
        let tail = shape.map(|shape| rename_columns(dialect, &shape.tail, table)).filter(|tail| !tail.is_empty());
        let create = match (members.join(", "), tail) {
            (members, Some(tail)) => format!("CREATE TABLE {stage} ({members}) {tail}"),
            (members, None) => dialect.create_table(stage, &members),
        };
        TableDdl { create, indexes, deferred_checks: (!checks.is_empty()).then(|| add(&checks)) }
    }

    fn column(&self, table: &Table, column: &Column) -> String {
        let dialect = self.dialect;
        let created = as_created(self.dialect, table, column);
        let native = created.native.clone().unwrap_or_default();
        if let Some(expression) = &native.generated {
            let clause =
                (dialect.write_dialect.generated)(&native.type_name, &rename_columns(dialect, expression, table));
            return format!("{} {clause}", dialect.quote(&column.name));
        }
        let mut sql = bare_column(dialect, &created);
        let parsed_type = dialect.parse_native_type(&native.type_name);
        let is_text = matches!(created.ty, Type::Text { .. });
        if is_text && native.collation.is_none() && is_key(table, column) && !column.ignores_case {
            sql += dialect.types.exact_collation;
        }
        let default = match &column.default {
            Some(ColumnDefault::Text(text)) if parsed_type.is_large() => {
                dialect.types.large_default.map(|default| default(&dialect.literal(text)))
            }
            Some(ColumnDefault::Text(text)) => Some(dialect.literal(text)),
            Some(ColumnDefault::Number(number)) => Some(number.clone()),
            Some(ColumnDefault::Boolean(flag)) if dialect.types.boolean == "BOOLEAN" => Some(flag.to_string()),
            Some(ColumnDefault::Boolean(flag)) => Some(u8::from(*flag).to_string()),
            Some(ColumnDefault::Now) => {
                Some((dialect.types.now)(parsed_type.second_digits().unwrap_or(0), &native.type_name))
            }
            // The sequence is not copied.
            None => native.default.filter(|sql| !sql.to_lowercase().replace(' ', "").contains("nextval")),
        };
        match dialect.write_dialect.identity.filter(|_| is_identity(dialect, table, column)) {
            Some(identity) => sql += &format!(" {identity}"),
            None => sql.extend(default.map(|expression| format!(" DEFAULT {expression}"))),
        }
        let is_required = !column.nullable || table.primary_key.iter().any(|key| key.columns.contains(&column.name));
        sql + if is_required { " NOT NULL" } else { dialect.types.nullable }
    }

    /// Returns the native clause of the primary key, and those of the other keys and the checks.
    fn native_keys(&mut self, table: &Table, definitions: &[&Definition]) -> (Option<String>, Vec<String>) {
        let mut primary = None;
        let mut others = Vec::new();
        for definition in definitions {
            let clause = rename_columns(self.dialect, &definition.statements.concat(), table);
            match definition.kind {
                DefinitionKind::PrimaryKey => primary = Some(clause),
                DefinitionKind::Check => others.push(self.constraint(&definition.name, table, &clause)),
                kind if kind.is_index() => others.push(clause),
                _ => {}
            }
        }
        (primary, others)
    }

    /// Like [`Self::native_keys`], but from the neutral model. A key that can only be an index is added to `indexes`.
    fn portable_keys(
        &mut self,
        table: &Table,
        stage: &str,
        indexes: &mut Vec<String>,
    ) -> (Option<String>, Vec<String>) {
        let dialect = self.dialect;
        let mut others = Vec::new();
        let name =
            |key: &UniqueKey, suffix: &str| key.name.clone().unwrap_or_else(|| format!("{}_{suffix}", table.name.name));
        let primary = (table.primary_key.as_ref()).map(|key| {
            self.constraint(&name(key, "pkey"), table, &format!("PRIMARY KEY ({})", dialect.list(&key.columns)))
        });
        let mut seen: HashSet<_> = table.primary_key.iter().map(|key| &key.columns).collect();
        for key in table.unique_keys.iter().filter(|key| !key.indirect && seen.insert(&key.columns)) {
            let name = name(key, "key");
            let list = dialect.list(&key.columns);
            let is_nullable_part = |column: &Column| key.columns.contains(&column.name) && column.nullable;
            match dialect.write_dialect.nullable_unique.filter(|_| table.columns.iter().any(is_nullable_part)) {
                Some(create_index) => {
                    let not_null =
                        key.columns.iter().map(|column| dialect.quote(column) + " IS NOT NULL").collect::<Vec<_>>();
                    indexes.push(create_index(&self.index_name(&name, table), stage, &list, &not_null.join(" AND ")));
                }
                None => others.push(self.constraint(&name, table, &format!("UNIQUE ({list})"))),
            }
        }
        for check in &table.checks {
            // Portable checks assume that a cast keeps the scale, and that `length` counts characters.
            if dialect.write_dialect.has_checks && !check.condition.contains("length(") {
                let condition = dialect
                    .requote(&check.condition.replace(" AS NUMERIC)", &format!(" AS {})", dialect.types.numeric)));
                others.push(self.constraint(&check.name, table, &format!("CHECK ({condition})")));
            } else {
                self.leave_out("check", &check.name, table, "would evaluate it differently");
            }
        }
        (primary, others)
    }

    fn constraint(&mut self, name: &str, table: &Table, clause: &str) -> String {
        (self.dialect.write_dialect.constraint)(&self.dialect.quote(&self.unused_name(name, table)), clause)
    }

    fn plain_indexes(&mut self, table: &Table, definitions: &[&Definition], stage: &str) -> Vec<String> {
        let native_indexes =
            definitions.iter().filter(|definition| definition.statements.is_empty()).filter_map(|definition| {
                let Some(PortableDefinition::Index(columns)) = &definition.portable else { return None };
                let columns =
                    columns.iter().map(|(name, descends)| Some((table.defined_as(name)?.name.clone(), *descends)));
                Some(Index { name: definition.name.clone(), columns: columns.collect::<Option<_>>()? })
            });
        let dialect = self.dialect;
        let mut statements = Vec::new();
        // Some systems refuse a second index on the same columns.
        let ascending = |key: &UniqueKey| key.columns.iter().map(|name| (name.clone(), false)).collect();
        let mut seen: HashSet<Vec<_>> = table.keys().filter(|key| !key.indirect).map(ascending).collect();
        for index in
            table.indexes.iter().cloned().chain(native_indexes).filter(|index| seen.insert(index.columns.clone()))
        {
            let is_large = |(name, _): &(String, bool)| {
                let column = &table.columns[table.column_index(name).unwrap_or(0)];
                let is_long = column.native_in(dialect.system).is_none()
                    && matches!(column.ty, Type::Text { max_chars: Some(701..), .. });
                is_long || dialect.parse_native_type(&column_type(dialect, table, column)).is_large()
            };
            if !dialect.write_dialect.has_indexes || index.columns.iter().any(is_large) {
                self.leave_out("index", &index.name, table, "cannot index those columns");
                continue;
            }
            let columns =
                index.columns.iter().map(|(name, descends)| dialect.quote(name) + if *descends { " DESC" } else { "" });
            let name = self.index_name(&index.name, table);
            let columns = columns.collect::<Vec<_>>().join(", ");
            statements.push(format!("CREATE INDEX {name} ON {stage} ({columns})"));
        }
        statements
    }

    fn leave_out(&mut self, kind: &str, name: &str, table: &Table, reason: &str) {
        let message =
            format!("the {kind} {name} of {} is left out, because {} {reason}", table.name, self.dialect.title);
        self.warnings.push(Diagnostic::warning(message, "create what the copy needs in `target.after`"));
    }

    /// Returns the foreign key with a name that is not yet in use.
    pub fn with_unused_name(&mut self, key: &ForeignKey, table: &Table) -> ForeignKey {
        let wanted = key.name.clone().unwrap_or_else(|| format!("{}_{}_fkey", table.name.name, key.columns.join("_")));
        ForeignKey { name: Some(self.unused_name(&wanted, table)), ..key.clone() }
    }
}

/// Returns the statement that adds a foreign key to a table, and the statement that drops it.
pub fn foreign_key(dialect: &Dialect, child: &str, key: &ForeignKey) -> [String; 2] {
    let name = dialect.quote(key.name.as_deref().unwrap_or_default());
    [
        format!("ALTER TABLE {child} ADD {}", foreign_key_clause(dialect, key)),
        format!("ALTER TABLE {child} DROP CONSTRAINT {name}"),
    ]
}

fn foreign_key_clause(dialect: &Dialect, key: &ForeignKey) -> String {
    let actions = [("UPDATE", key.on_update), ("DELETE", key.on_delete)].into_iter().zip(dialect.write_dialect.actions);
    let actions = actions.filter(|((_, action), supported)| supported.contains(&action_name(*action)));
    let rule = format!(
        "FOREIGN KEY ({}) REFERENCES {} ({}){}",
        dialect.list(&key.columns),
        dialect.qualify(&key.parent),
        dialect.list(&key.parent_columns),
        actions.map(|((event, action), _)| format!(" ON {event} {}", action_name(action))).collect::<String>()
    );
    (dialect.write_dialect.constraint)(&dialect.quote(key.name.as_deref().unwrap_or_default()), &rule)
}

/// Replaces the old names of renamed columns in a clause.
fn rename_columns(dialect: &Dialect, sql: &str, table: &Table) -> String {
    let names = tokens(&MYSQL, sql).into_iter().filter(|token| token.text.starts_with(['`', '"', '[']));
    let edits = names.filter_map(|token| {
        let column = table.defined_as(&token.value()).filter(|column| column.renamed_from.is_some())?;
        Some((token.start..token.end(), dialect.quote(&column.name)))
    });
    splice(sql, edits)
}
