//! Plans how a target follows the source's schema: what must make way for the new objects, and what comes back.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::schema::flat::{
    foreign_key_label, object_key, outlines_of_target, outlines_of_work, part_label, relation_key,
};
use veilflow_connectors::schema::{Migration, Outline, Part, RECORD_TABLE, Record};
use veilflow_connectors::tokens::{BACKTICKED, Token, tokens};
use veilflow_connectors::{
    Catalog, Column, Definition, DefinitionKind, Definitions, Diagnostic, ForeignKey, Load, Result, Table, TableName,
    TargetWork,
};

use crate::ddl::{as_created, bare_column};
use crate::load_plan::target_table_name;
use crate::{CurrentDatabase, DatabaseMetadata, Dialect, Session, Step};

/// What a system must provide for its targets to follow the source's schema.
pub trait SchemaEditor {
    /// Like [`Session::definitions`], outside a snapshot.
    fn target_definitions(&mut self, catalog: &Catalog) -> Result<Definitions>;

    /// Returns how to remove a view, routine, sequence, trigger or check. `table` is quoted, and names the owner of a
    /// part. With `is_succeeded`, a new object will take the name.
    fn removal(&mut self, object: &Definition, table: &str, is_succeeded: bool) -> Result<Removal>;

    /// Fails unless this user can drop a trigger of the target and create it again as it is.
    fn check_can_recreate(&mut self, trigger: &Definition) -> Result<()>;

    /// The account that one of the target's views or routines runs as, quoted. `None` if that is this user. Fails if this
    /// user may not give an object that definer.
    fn other_definer(&mut self, object: &Definition) -> Result<Option<String>>;

    /// The statement that creates a routine in the place of an old one whose [`Removal`] leaves it there.
    fn replacing(&self, create: &str) -> String;

    /// The statement that adds a table's new partitions to the target's table, if nothing else in the options differs.
    fn add_partitions(&self, table: &str, wanted_options: &str, actual_options: &str) -> Option<String>;

    /// Drops a table that has been swapped out. Foreign keys that the user cannot see have followed it to its hidden
    /// name, and are moved to its successor. Returns whether there were any. The names are quoted.
    fn drop_swapped(&mut self, hidden: &str, successor: Option<&str>) -> Result<bool>;

    /// Runs the steps so that the server finishes them even if this process dies, as far as the system allows. Returns
    /// the positions of the optional steps that failed.
    fn run_to_completion(&mut self, steps: &[Step]) -> Result<Vec<usize>>;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Removal {
    pub drop: Vec<String>,
    /// The statements that bring the object back.
    pub recreate: Vec<String>,
    /// The statements that give the object's grants to its successor.
    pub regrant: Vec<String>,
    /// Whether the object may have grants that `regrant` lacks.
    pub may_lose_grants: bool,
}

/// The target's objects that must make way, and those of others that come back afterwards.
#[derive(Debug, Default, PartialEq)]
pub struct Retirement {
    pub tables: Vec<TableName>,
    pub checks: Vec<Removal>,
    /// Views, routines, sequences and triggers, each with whether it comes back.
    pub objects: Vec<(Removal, bool)>,
    /// The foreign keys from or to the tables, each with its child table and whether it comes back.
    pub keys: Vec<(TableName, ForeignKey, bool)>,
    /// The clauses of the indexes and checks that others had added, by the key of their table.
    pub clauses: HashMap<String, Vec<String>>,
    /// The [`SchemaEditor::other_definer`] of each rebuilt object that has one, by its key.
    pub definers: HashMap<String, String>,
}

pub fn outlines(session: &mut dyn Session, catalog: &Catalog) -> Result<(Vec<Outline>, Definitions)> {
    let system = session.dialect().system;
    let Some(editor) = session.schema_editor() else { return Ok(Default::default()) };
    let definitions = editor.target_definitions(catalog)?;
    let mut outlines = outlines_of_target(system, &catalog.tables, &definitions);
    // Two names that differ only in case have one key, so neither object is followed.
    let mut seen = HashSet::new();
    let ambiguous: HashSet<String> =
        outlines.iter().map(|outline| outline.key.clone()).filter(|key| !seen.insert(key.clone())).collect();
    outlines.retain(|outline| !ambiguous.contains(&outline.key));
    Ok((outlines, definitions))
}

pub fn plan(
    session: &mut dyn Session,
    current_database: &CurrentDatabase,
    work: &TargetWork,
    metadata: &DatabaseMetadata,
) -> Result<(Migration, Retirement)> {
    let dialect = session.dialect();
    if session.schema_editor().is_none() {
        return Ok((Migration::none(), Retirement::default()));
    }
    let name_of = |table: &TableName| target_table_name(dialect, current_database, table).name;
    let mut wanted = outlines_of_work(dialect.system, work, &name_of);
    let (actual, definitions) = outlines(session, &metadata.catalog)?;
    let existing: HashMap<String, &Table> =
        metadata.catalog.tables.iter().map(|table| (relation_key(&table.name.name), table)).collect();
    let loads: HashMap<String, &Load> =
        work.loads.iter().map(|load| (relation_key(&name_of(&load.table.name)), load)).collect();
    for outline in wanted.iter_mut().filter(|_| work.options.mode.adds()) {
        if let (Some((load, table)), Some(editor)) =
            (loads.get(&outline.key).zip(existing.get(&outline.key)), session.schema_editor())
        {
            let shape = |table: &Table, all: &Definitions| all.find(table.definition.as_ref()?)?.shape.clone();
            let shapes = shape(&load.table, &work.definitions).zip(shape(table, &definitions));
            let name = dialect.qualify(&table.name);
            for part in &mut outline.parts {
                match part.column_name().and_then(|name| load.table.column(name)) {
                    Some(column) => {
                        let clause = shapes.as_ref().and_then(|(wanted, _)| {
                            wanted.members.iter().find(|member| member.name == column.name)?.clause.as_ref()
                        });
                        describe_addition(dialect, part, &load.table, column, clause, table);
                    }
                    None if part.label == Part::DEFINITION => part.statements.extend(
                        shapes
                            .as_ref()
                            .and_then(|(wanted, actual)| editor.add_partitions(&name, &wanted.tail, &actual.tail)),
                    ),
                    None => {}
                }
            }
        }
    }
    let mut rows = Vec::new();
    if metadata.internal_tables.iter().any(|name| name == RECORD_TABLE) {
        rows = session.texts(&format!("SELECT object_key, entry FROM {}", dialect.quote(RECORD_TABLE)), 2)?;
    }
    let record = Record::parse(rows.into_iter().map(|row| (row[0].clone(), row[1].clone())))?;
    let mut migration = Migration::plan(work, wanted, actual, record);
    if !migration.removes_anything() {
        return Ok((migration, Retirement::default()));
    }
    migration.rebuild_all_tables();
    let retirement = Retirement::plan(session, &mut migration, metadata, &definitions)?;
    Ok((migration, retirement))
}

/// Gives a column's part the statement that adds the column to the existing table, or that adds its new enum labels.
fn describe_addition(
    dialect: &Dialect,
    part: &mut Part,
    table: &Table,
    column: &Column,
    clause: Option<&String>,
    existing: &Table,
) {
    let name = dialect.qualify(&existing.name);
    let type_of =
        |column: &Column| column.native_in(dialect.system).map(|native| native.type_name.clone()).unwrap_or_default();
    let labels_of = |column: &Column| -> HashSet<String> {
        tokens(&BACKTICKED, &type_of(column)).into_iter().map(|token| token.text.into()).collect()
    };
    match existing.column(&column.name).zip(clause) {
        Some((old, clause))
            if column.ty == veilflow_connectors::Type::Enum
                && type_of(old) != type_of(column)
                && labels_of(column).is_superset(&labels_of(old)) =>
        {
            part.kind = DefinitionKind::Type;
            part.statements.push(format!("ALTER TABLE {name} MODIFY {} {clause}", dialect.quote(&column.name)));
        }
        _ if column.nullable && column.generated_from.is_none() => {
            let clause = bare_column(dialect, &as_created(dialect, table, column));
            part.statements.push(format!("ALTER TABLE {name} ADD COLUMN {clause}{}", dialect.types.nullable));
        }
        _ => {}
    }
}

/// Returns the existing table as it will be once the migration has added to it.
pub fn with_additions(dialect: &Dialect, migration: &Migration, load: &Load, existing: &Table) -> Table {
    let mut table = existing.clone();
    let added = migration.additions.get(&relation_key(&existing.name.name)).into_iter().flatten();
    for column in added.filter_map(|part| load.table.column(part.column_name()?)) {
        let column = as_created(dialect, &load.table, column);
        match table.column_index(&column.name) {
            Some(index) => table.columns[index] = column,
            None => table.columns.push(column),
        }
    }
    table
}

/// Adds a DEFINER clause to the statement that creates a view or a routine. Any other statement stays as it is.
pub fn with_definer(sql: &str, definer: Option<&String>) -> String {
    let words = tokens(&BACKTICKED, sql);
    let is_after_clause =
        |word: &&Token| ["SQL", "VIEW", "AGGREGATE", "FUNCTION", "PROCEDURE"].iter().any(|keyword| word.is(keyword));
    match words.iter().find(is_after_clause).zip(definer).filter(|_| words[0].is("CREATE")) {
        Some((word, definer)) => format!("{}DEFINER={definer} {}", &sql[..word.start], &sql[word.start..]),
        None => sql.into(),
    }
}

impl Retirement {
    fn plan(
        session: &mut dyn Session,
        migration: &mut Migration,
        metadata: &DatabaseMetadata,
        definitions: &Definitions,
    ) -> Result<Self> {
        let dialect = session.dialect();
        let mut retirement = Self::default();
        let Some(editor) = session.schema_editor() else { return Ok(retirement) };
        let removed: HashMap<&String, &Outline> = migration.removed().map(|outline| (&outline.key, outline)).collect();
        let comes_back =
            |outline: &Outline, label: &str| migration.parts_to_restore(outline).iter().any(|part| part.label == label);
        let mut diagnostics = Vec::new();
        for definition in definitions.iter() {
            let Some(root) = definitions.find(definitions.root(&definition.id)) else { continue };
            let key = if root.kind == DefinitionKind::Table { relation_key(&root.name) } else { object_key(root) };
            let Some(outline) = removed.get(&key) else { continue };
            let table = dialect.quote(&root.name);
            let is_kept = comes_back(outline, &part_label(definition));
            match definition.kind {
                DefinitionKind::Table => retirement.tables.push(TableName::bare(&root.name)),
                DefinitionKind::Check => {
                    if !dialect.write_dialect.check_names_are_local {
                        retirement.checks.push(editor.removal(definition, &table, false)?);
                    }
                    let clause = (dialect.write_dialect.constraint)(
                        &dialect.quote(&definition.name),
                        &definition.statements.concat(),
                    );
                    retirement.clauses.entry(key).or_default().extend(is_kept.then_some(clause));
                }
                kind if kind.is_index() => {
                    retirement.clauses.entry(key).or_default().extend(is_kept.then(|| definition.statements.concat()))
                }
                _ => {
                    if is_kept {
                        editor.check_can_recreate(definition)?;
                    }
                    let mut removal = editor.removal(
                        definition,
                        &table,
                        definition.owner.is_none() && migration.rebuilt.contains(&key),
                    )?;
                    if definition.owner.is_none()
                        && migration.rebuilt.contains(&key)
                        && let Some(definer) = editor.other_definer(definition)?
                    {
                        removal.recreate.iter_mut().for_each(|sql| *sql = with_definer(sql, Some(&definer)));
                        retirement.definers.insert(key, definer);
                    }
                    if removal.may_lose_grants {
                        let message = format!("the {definition} is created again, and loses any grants that name it");
                        diagnostics.push(Diagnostic::warning(
                            message,
                            "grant on the whole database, or let this user read `mysql.procs_priv`",
                        ));
                    }
                    retirement.objects.push((removal, is_kept));
                }
            }
        }
        let removed_table = |name: &TableName| removed.get(&relation_key(&name.name)).filter(|_| name.schema.is_none());
        for (child, key) in &metadata.foreign_keys {
            match (removed_table(child), removed_table(&key.parent)) {
                (Some(outline), _) => {
                    retirement.keys.push((child.clone(), key.clone(), comes_back(outline, &foreign_key_label(key))))
                }
                (None, Some(parent)) if child.schema.is_some() => diagnostics.push(Diagnostic::error(
                    format!(
                        "{child} is in another database, and has a foreign key to the {parent}, which must be rebuilt"
                    ),
                    "drop that key, or keep the target's schema with `follow_schema: false`",
                )),
                (None, Some(_)) => retirement.keys.push((child.clone(), key.clone(), true)),
                (None, None) => {}
            }
        }
        migration.diagnostics.extend(diagnostics);
        Ok(retirement)
    }
}
