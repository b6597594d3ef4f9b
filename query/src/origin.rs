//! Traces an expression back to the source column that determines how its values compare.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column as ColumnRef, DFSchema};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use veilflow_connectors::{Column, Comparison, Grammar, Source, Table, Type};

use crate::clock::Clock;
use crate::tables::PushdownTable;

#[derive(Clone)]
pub struct Origin {
    pub source: Arc<dyn Source>,
    pub table: Arc<Table>,
    column: usize,
    /// Whether the values are computed from the column, in which case the database does not store them.
    pub is_derived: bool,
}

impl Origin {
    pub fn column(&self) -> &Column {
        &self.table.columns[self.column]
    }

    pub fn label(&self) -> String {
        self.table.label(self.column)
    }

    pub fn grammar(&self) -> Option<Grammar> {
        self.source.finder().map(|finder| finder.grammar())
    }

    pub fn is_same_column(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.label() == other.label()
    }

    fn declared_type(&self) -> Option<&Type> {
        let declared = self.source.catalog().tables.iter().find(|table| table.name == self.table.name)?;
        Some(&declared.columns.get(self.column)?.ty)
    }

    /// How the values compare. Files have no collations, but values of other types that are stored as text do not sort
    /// in the order of that text.
    pub fn comparison(&self) -> Comparison {
        match (self.source.finder(), &self.column().ty) {
            (_, ty) if ty.arrow() != DataType::Utf8 || *ty == Type::Null => Comparison::ByBytes,
            // The column has values of several types, and was widened to text.
            (Some(_), ty) if self.declared_type().is_some_and(|declared| declared != ty) => Comparison::Lax,
            (Some(finder), _) => finder.comparison(self.column()),
            (None, Type::Numeric | Type::Enum | Type::Other) => Comparison::Collated,
            (None, _) => Comparison::ByBytes,
        }
    }
}

/// The context of an expression: the plan node that contains it, and the whole query.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub node: &'a LogicalPlan,
    pub query: &'a LogicalPlan,
    pub grammar: Option<Grammar>,
    pub clock: Option<Clock>,
}

impl Scope<'_> {
    pub fn schema(&self) -> DFSchema {
        let mut schema = DFSchema::empty();
        self.node.inputs().into_iter().for_each(|input| schema.merge(input.schema()));
        schema
    }

    pub fn type_of(&self, expr: &Expr) -> Option<Type> {
        Type::of(&expr.to_field(&self.schema()).ok()?.1)
    }

    pub fn origin(&self, expr: &Expr) -> Option<Origin> {
        let first_of = |parts: &[Expr]| parts.iter().find_map(|part| self.origin(part));
        match expr {
            Expr::Column(name) => {
                self.node.inputs().into_iter().find_map(|input| self.named_output_origin(input, name))
            }
            Expr::OuterReferenceColumn(_, name) => {
                let mut outer_origin = None;
                let visit = |node: &LogicalPlan| {
                    outer_origin = outer_origin.take().or_else(|| self.named_output_origin(node, name));
                    Ok(TreeNodeRecursion::Continue)
                };
                self.query.apply_with_subqueries(visit).ok().and(outer_origin)
            }
            Expr::Alias(alias) => self.origin(&alias.expr),
            Expr::ScalarSubquery(inner) => self.output_origin(&inner.subquery, 0),
            Expr::AggregateFunction(call)
                if ["min", "max", "first_value", "last_value"].contains(&call.func.name()) =>
            {
                first_of(&call.params.args)
            }
            Expr::ScalarFunction(call) if call.name().starts_with("mask_") => None,
            _ if self.type_of(expr)?.arrow() != DataType::Utf8 => None,
            _ => {
                let mut parts = Vec::new();
                match expr {
                    Expr::Case(case) => {
                        let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
                        parts.extend(results.map(|part| (**part).clone()));
                    }
                    _ => drop(expr.apply_children(|part| {
                        parts.push(part.clone());
                        Ok(TreeNodeRecursion::Continue)
                    })),
                }
                // Text that is computed from a value of another type compares as plain text.
                let origin = first_of(&parts).filter(|origin| matches!(origin.column().ty, Type::Text { .. }))?;
                Some(Origin { is_derived: true, ..origin })
            }
        }
    }

    fn named_output_origin(&self, node: &LogicalPlan, name: &ColumnRef) -> Option<Origin> {
        self.output_origin(node, node.schema().maybe_index_of_column(name)?)
    }

    /// The origin of a node's output column.
    pub fn output_origin(&self, node: &LogicalPlan, index: usize) -> Option<Origin> {
        let inner = Scope { node, ..*self };
        let name = ColumnRef::from(node.schema().qualified_field(index));
        match node {
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source).ok()?;
                let PushdownTable(scanned) = provider.downcast_ref()?;
                let source = scanned.source.clone();
                let table = scanned.base_scan.table.clone();
                Some(Origin { column: table.column_index(&name.name)?, source, table, is_derived: false })
            }
            LogicalPlan::SubqueryAlias(alias) => self.output_origin(&alias.input, index),
            LogicalPlan::Projection(projection) => inner.origin(&projection.expr[index]),
            LogicalPlan::Union(union) => {
                let origins: Vec<_> = union.inputs.iter().map(|input| self.output_origin(input, index)).collect();
                let first = origins.iter().flatten().next()?.clone();
                // No single database can compare values from several sources.
                if origins.iter().flatten().any(|other| !Arc::ptr_eq(&other.source, &first.source)) {
                    return None;
                }
                let is_first_column = |other: &Origin| !other.is_derived && other.is_same_column(&first);
                let is_mixed = !origins.iter().all(|other| other.as_ref().is_some_and(is_first_column));
                Some(Origin { is_derived: is_mixed, ..first })
            }
            _ => inner.origin(&Expr::Column(name.clone())).or_else(|| {
                inner.origin(node.expressions().iter().find(|expr| expr.schema_name().to_string() == name.name)?)
            }),
        }
    }
}
