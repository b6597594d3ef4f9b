//! Writes the statements of a dump.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use veilflow_connectors::dump::DumpWriter;
use veilflow_connectors::sql::{Joined, literal, name_list, quote};
use veilflow_connectors::{
    Definition, DefinitionKind, Diagnostic, Result, TargetWork, ValueForm, left_out_warnings, texts,
};

use super::{HEADER, TRAILER, encode};
use crate::create::is_unenforced_key;
use crate::names::quoted;
use crate::publish::rename_columns;
use crate::schema_plan::{Phase, SchemaPlan, target_schema};
use crate::{DEFAULT_SCHEMA, ddl, qualified, schema_of, sequences};

const SETTINGS: &str = "\
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SET check_function_bodies = false;
SET xmloption = content;
SET row_security = off;
SET statement_timeout = 0;
SET client_min_messages = warning;
SET datestyle = 'ISO, YMD';
SET intervalstyle = postgres;
";

pub struct PostgresDump {
    plan: SchemaPlan,
    warnings: Vec<Diagnostic>,
    large_objects: Mutex<BTreeSet<u32>>,
}

fn terminated(statements: impl IntoIterator<Item = String>) -> String {
    statements.into_iter().map(|sql| format!("{};\n\n", sql.trim_end().trim_end_matches(';'))).collect()
}

impl PostgresDump {
    pub fn new(work: &Arc<TargetWork>) -> Self {
        let (mut definitions, ids) = ddl::with_portable_tables(work);
        let reason = |definition: &Definition| {
            (definition.kind == DefinitionKind::Other).then(|| "the settings of a database are not copied".into())
        };
        let warnings = left_out_warnings(&definitions.leave_out(|_, definition| reason(definition)));
        let plan = SchemaPlan::unstaged(work.clone(), definitions, ids.into_iter().zip(0..).collect());
        Self { plan, warnings, large_objects: Mutex::default() }
    }

    fn phase(&self, phase: Phase) -> impl Iterator<Item = String> {
        let definitions = self
            .plan
            .in_phase(phase)
            .filter(|definition| definition.kind != DefinitionKind::Schema || self.plan.work.options.schema.is_none());
        definitions.flat_map(|definition| {
            self.plan.statements(definition).into_iter().map(|sql| match definition.kind {
                DefinitionKind::Extension => sql.replacen("CREATE EXTENSION ", "CREATE EXTENSION IF NOT EXISTS ", 1),
                _ if is_unenforced_key(definition) => sql + " NOT VALID",
                _ => sql,
            })
        })
    }

    fn schemas(&self) -> BTreeSet<&str> {
        let SchemaPlan { work, definitions, .. } = &self.plan;
        let of_extensions =
            definitions.of_kind(DefinitionKind::Extension).filter_map(|extension| extension.other_name.as_deref());
        let declared = definitions.of_kind(DefinitionKind::Schema).map(|schema| schema.name.as_str());
        let used = declared
            .chain(definitions.iter().filter_map(|definition| definition.schema.as_deref()))
            .map(|schema| target_schema(work, schema));
        used.chain(of_extensions).chain(work.loads.iter().map(|load| schema_of(&load.table.name))).collect()
    }

    /// Advances the sequences whose columns have values that the source's position does not cover.
    fn sequence_advances(&self) -> Vec<String> {
        let mut statements = Vec::new();
        for (index, table) in self.plan.work.loads.iter().map(|load| &load.table).enumerate() {
            let is_set = |column: &veilflow_connectors::Column| {
                self.plan.table(index).shape.is_some() && column.last_sequence_value.is_some() && !column.is_masked
            };
            for column in
                table.columns.iter().filter(|column| column.counts_up && column.ty.is_exact_number() && !is_set(column))
            {
                statements.push(sequences::advance_statement(&qualified(&table.name), &column.name, None));
            }
        }
        statements
    }
}

impl DumpWriter for PostgresDump {
    fn warnings(&self) -> Vec<Diagnostic> {
        self.warnings.clone()
    }

    fn opening(&self) -> String {
        let schemas = self.schemas();
        let new_schemas = schemas.iter().filter(|schema| ![DEFAULT_SCHEMA, "pg_catalog"].contains(schema));
        let creates = new_schemas.map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {}", quote(schema)));
        // A function that an index or a check calls may use names without their schemas.
        let search_path = format!(
            "SET search_path = {}",
            schemas.iter().map(|schema| literal(schema)).chain(["''".into()]).joined(", ")
        );
        let statements = creates.chain([search_path]).chain(self.phase(Phase::Start));
        format!("{HEADER} by Veilflow, format 1\n\n{SETTINGS}\n{}", terminated(statements))
    }

    fn brackets(&self, index: usize) -> [String; 2] {
        let columns = self.plan.work.loads[index].carried().map(|column| self.plan.staged_column_name(index, column));
        [
            format!("COPY {} ({}) FROM stdin;\n", quoted(&self.plan.staged_table(index)), name_list(columns)),
            "\\.\n\n".into(),
        ]
    }

    fn write_rows(&self, index: usize, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let load = &self.plan.work.loads[index];
        for ((column, carried), values) in load.carried().zip(&load.columns).zip(batch.columns()) {
            if column.copies_large_objects() && carried.form == ValueForm::Neutral {
                let ids = texts(values, &column.ty)?;
                let ids = ids.iter().flatten().filter_map(|id| id.parse::<u32>().ok());
                self.large_objects.lock().unwrap_or_else(PoisonError::into_inner).extend(ids);
            }
        }
        encode::write_rows(load, batch, out)
    }

    fn large_object_ids(&self) -> Vec<u32> {
        self.large_objects.lock().unwrap_or_else(PoisonError::into_inner).iter().copied().collect()
    }

    fn write_large_objects(&self, pieces: &RecordBatch, out: &mut Vec<u8>) {
        let [ids, starts] = [0, 1].map(|column| pieces.column(column).as_primitive::<Int64Type>());
        for row in 0..pieces.num_rows() {
            let bytes = hex::encode(pieces.column(2).as_binary::<i32>().value(row));
            let call = match (ids.value(row), starts.value(row)) {
                (id, 0) => format!("SELECT pg_catalog.lo_from_bytea({id}, '\\x{bytes}');\n"),
                (id, start) => format!("SELECT pg_catalog.lo_put({id}, {start}, '\\x{bytes}');\n"),
            };
            out.extend(call.as_bytes());
        }
    }

    fn closing(&self) -> String {
        let plan = &self.plan;
        let definitions =
            [Phase::Seal, Phase::Link, Phase::Commit, Phase::Filled].into_iter().flat_map(|phase| self.phase(phase));
        let mut loads: Vec<usize> = plan.new_loads().collect();
        loads.sort_by_key(|&load| plan.tables[load]);
        let renames = rename_columns(plan, &loads).into_iter().map(|(_, sql)| sql);
        let views = plan.created().filter(|view| view.kind == DefinitionKind::MaterializedView && !view.is_unpopulated);
        let refreshes = views.filter_map(|view| {
            Some(format!("REFRESH MATERIALIZED VIEW {}", quoted(plan.published.name_of(&view.id)?)))
        });
        let statements = definitions
            .chain(renames)
            .chain(self.sequence_advances())
            .chain(["RESET row_security".into()])
            .chain(refreshes);
        // A statement of the flow may end in a comment.
        let after: String = plan.work.options.after.iter().map(|sql| format!("{sql}\n;\n\n")).collect();
        format!("{}{after}{TRAILER}\n", terminated(statements))
    }
}
