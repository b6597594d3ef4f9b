//! Draws a flow's tables and the relationships between them.

use std::fmt::Write;

use layout::backends::svg::SVGWriter;
use layout::core::base::Orientation;
use layout::core::color::Color;
use layout::core::geometry::Point;
use layout::core::style::{LineStyleKind, StyleAttr};
use layout::std_shapes::shapes::{Arrow, Element, ShapeKind};
use layout::topo::layout::VisualGraph;
use serde_json::json;
use veilflow_planner::Plan;

use crate::SubsetCounts;

/// A larger graph is slow to lay out, and too big to read.
const MAX_SVG_TABLES: usize = 300;

pub struct Graph {
    /// Each table's lines of text, and its colour.
    tables: Vec<(Vec<String>, u32)>,
    /// Each relationship's child, parent and child columns, and whether a copied child requires its parent.
    arrows: Vec<(usize, usize, String, bool)>,
}

impl Graph {
    pub(crate) fn new(plan: &Plan, counts: Option<&SubsetCounts>) -> Self {
        let tables = plan.tables.iter().zip(&plan.subset.tables).enumerate().map(|(index, (table, table_subset))| {
            let (role, colour) = match () {
                () if !table_subset.is_reachable => (Some("empty"), 0xeeeeee),
                () if !table_subset.starts.is_empty() => (Some("start"), 0xc8e6c9),
                () if table_subset.is_reference => (Some("reference"), 0xfff3c4),
                () => ((!table_subset.filters.is_empty()).then_some("filtered"), 0xdceafb),
            };
            let rows =
                counts.map(|counts| format!("{} rows", counts.tables[index].selected + counts.tables[index].required));
            let name = table.table.name.to_string().replace(char::is_control, " ");
            ([Some(name), role.map(String::from), rows].into_iter().flatten().collect(), colour)
        });
        let arrows = plan.subset.edges.iter().filter_map(|edge| {
            let columns: Vec<&str> =
                edge.link.child_columns.iter().map(|&column| edge.link.child.columns[column].name.as_str()).collect();
            Some((edge.child, edge.parent?, columns.join(", ").replace(char::is_control, " "), !edge.sets_null))
        });
        Self { tables: tables.collect(), arrows: arrows.collect() }
    }

    pub fn json(&self) -> serde_json::Value {
        let name = |table: usize| &self.tables[table].0[0];
        let tables = self.tables.iter().map(|(lines, _)| json!({"name": lines[0], "labels": lines[1..]}));
        let arrows = self.arrows.iter().map(|(child, parent, columns, brings_parent)| {
            json!({"child": name(*child), "parent": name(*parent), "columns": columns, "brings_parent": brings_parent})
        });
        json!({"tables": tables.collect::<Vec<_>>(), "arrows": arrows.collect::<Vec<_>>()})
    }

    pub fn mermaid(&self) -> String {
        let mut text = String::from("flowchart BT\n");
        for (index, (lines, colour)) in self.tables.iter().enumerate() {
            let label = lines.iter().map(|line| escape_mermaid(line)).collect::<Vec<_>>().join("<br>");
            let _ = writeln!(text, "  t{index}[\"{label}\"]\n  style t{index} fill:#{colour:06x},color:#000");
        }
        for (child, parent, columns, is_solid) in &self.arrows {
            let arrow = if *is_solid { "-->" } else { "-.->" };
            let _ = writeln!(text, "  t{child} {arrow}|\"{}\"| t{parent}", escape_mermaid(columns));
        }
        text
    }

    /// Returns `None` for a graph of more than 300 tables.
    pub fn svg(&self) -> Option<String> {
        const FONT_SIZE: usize = 14;
        if self.tables.len() > MAX_SVG_TABLES {
            return None;
        }
        let mut graph = VisualGraph::new(Orientation::TopToBottom);
        let nodes = self.tables.iter().map(|(lines, colour)| {
            let width = lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
            let style = StyleAttr::new(Color::new(0x455a64ff), 1, Some(Color::new(colour << 8 | 0xff)), 6, FONT_SIZE);
            let size = Point::new((width * FONT_SIZE) as f64 * 0.6 + 24.0, ((lines.len() + 1) * FONT_SIZE + 8) as f64);
            graph.add_node(Element::create(
                ShapeKind::new_box(&lines.join("\n")),
                style,
                Orientation::TopToBottom,
                size,
            ))
        });
        let nodes: Vec<_> = nodes.collect();
        for (child, parent, columns, is_solid) in &self.arrows {
            let line_style = if *is_solid { LineStyleKind::Normal } else { LineStyleKind::Dashed };
            graph.add_edge(Arrow { line_style, ..Arrow::simple(columns) }, nodes[*child], nodes[*parent]);
        }
        let mut writer = SVGWriter::new();
        graph.do_it(false, false, false, &mut writer);
        Some(writer.finalize())
    }
}

fn escape_mermaid(text: &str) -> String {
    let escape =
        |c: char| if c.is_alphanumeric() || " _.,".contains(c) { c.into() } else { format!("#{};", u32::from(c)) };
    text.chars().map(escape).collect()
}
