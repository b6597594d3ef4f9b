//! Traces an expression of a query back to the column whose rules of comparison it has.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column as Name, DFSchema};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use veilflow_connectors::{Column, Comparison, Grammar, Source, Table, Type};

use crate::clock::Clock;
use crate::tables::Filtered;

#[derive(Clone)]
pub struct Origin {
    pub source: Arc<dyn Source>,
    pub table: Arc<Table>,
    column: usize,
    /// The values are computed from the column's, and so the database does not have them.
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

    /// Files have no collations, but their text of other types is not in the order of its values.
    pub fn comparison(&self) -> Comparison {
        match (self.source.finder(), &self.column().ty) {
            (_, ty) if ty.arrow() != DataType::Utf8 || *ty == Type::Null => Comparison::ByBytes,
            // Its values are of several types, and came as text.
            (Some(_), ty) if self.declared_type().is_some_and(|declared| declared != ty) => Comparison::Lax,
            (Some(finder), _) => finder.comparison(self.column()),
            (None, Type::Numeric | Type::Enum | Type::Other) => Comparison::Collated,
            (None, _) => Comparison::ByBytes,
        }
    }
}

/// Where an expression stands: the node that has it, in the whole query.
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
            Expr::Column(name) => self.node.inputs().into_iter().find_map(|input| self.named(input, name)),
            Expr::OuterReferenceColumn(_, name) => {
                let mut found = None;
                let visit = |node: &LogicalPlan| {
                    found = found.take().or_else(|| self.named(node, name));
                    Ok(TreeNodeRecursion::Continue)
                };
                self.query.apply_with_subqueries(visit).ok().and(found)
            }
            Expr::Alias(alias) => self.origin(&alias.expr),
            Expr::ScalarSubquery(inner) => self.output(&inner.subquery, 0),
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
                    Expr::Case(case) => parts.extend(
                        case.when_then_expr
                            .iter()
                            .map(|(_, then)| then)
                            .chain(&case.else_expr)
                            .map(|part| (**part).clone()),
                    ),
                    _ => drop(expr.apply_children(|part| {
                        parts.push(part.clone());
                        Ok(TreeNodeRecursion::Continue)
                    })),
                }
                // Text that is made from a value of another type is plain text.
                let origin = first_of(&parts).filter(|origin| matches!(origin.column().ty, Type::Text { .. }))?;
                Some(Origin { is_derived: true, ..origin })
            }
        }
    }

    fn named(&self, node: &LogicalPlan, name: &Name) -> Option<Origin> {
        self.output(node, node.schema().maybe_index_of_column(name)?)
    }

    /// Of one of the columns that a node gives.
    pub fn output(&self, node: &LogicalPlan, index: usize) -> Option<Origin> {
        let inner = Scope { node, ..*self };
        let name = Name::from(node.schema().qualified_field(index));
        match node {
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source).ok()?;
                let Filtered(scanned) = provider.downcast_ref()?;
                let source = scanned.source.clone();
                let table = scanned.whole.table.clone();
                Some(Origin { column: table.column_index(&name.name)?, source, table, is_derived: false })
            }
            LogicalPlan::SubqueryAlias(alias) => self.output(&alias.input, index),
            LogicalPlan::Projection(projection) => inner.origin(&projection.expr[index]),
            LogicalPlan::Union(union) => {
                let all: Vec<_> = union.inputs.iter().map(|input| self.output(input, index)).collect();
                let first = all.iter().flatten().next()?.clone();
                // The tables of several sources have no one database to answer for them.
                if all.iter().flatten().any(|other| !Arc::ptr_eq(&other.source, &first.source)) {
                    return None;
                }
                let is_mixed = all
                    .iter()
                    .any(|other| other.as_ref().is_none_or(|other| other.is_derived || !other.is_same_column(&first)));
                Some(Origin { is_derived: is_mixed, ..first })
            }
            _ => inner.origin(&Expr::Column(name.clone())).or_else(|| {
                node.expressions()
                    .iter()
                    .find(|expr| expr.schema_name().to_string() == name.name)
                    .and_then(|expr| inner.origin(expr))
            }),
        }
    }
}
