// Computes the positions of the nodes and edges in the table graph.

import { Graph as Layout, layout } from "@dagrejs/dagre";
import type { Edge, Node } from "@xyflow/react";
import type { Graph } from "../api/engine";
import type { TableSummary } from "./tableSummaries";

/** A graph with more tables would be unreadable. */
const MAX_DRAWN_TABLES = 24;
const NODE_SIZE = { width: 150, height: 76 };

export type TableNode = Node<{ table: TableSummary }>;
export type RoutedEdge = Edge<{ path: string }>;

interface Point {
  x: number;
  y: number;
}

/** Returns the tables closest to `focusTable`, by breadth-first search over the relationships. */
export function nearestTables(tables: TableSummary[], graph: Graph, focusTable: string | undefined) {
  if (tables.length <= MAX_DRAWN_TABLES) return tables;
  const chosen = new Set(focusTable ? [focusTable] : []);
  for (const name of chosen) {
    for (const { child, parent } of graph.arrows) {
      if (chosen.size < MAX_DRAWN_TABLES && (child === name || parent === name)) chosen.add(child).add(parent);
    }
  }
  return tables.filter((table) => chosen.has(table.name));
}

/** Builds an SVG path through the points, with rounded corners. */
function pathAlong(points: Point[]) {
  const step = ({ x, y }: Point, index: number) => {
    const next = points[index + 1];
    if (index === 0) return `M${x},${y}`;
    return next ? `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}` : `L${x},${y}`;
  };
  return points.map(step).join("");
}

export function layOutGraph(tables: TableSummary[], graph: Graph, rankdir: "LR" | "BT") {
  const dagreGraph = new Layout()
    .setGraph({ rankdir, nodesep: 20, ranksep: 32, edgesep: 12 })
    .setDefaultEdgeLabel(() => ({}));
  for (const { name } of tables) dagreGraph.setNode(name, { ...NODE_SIZE });
  const arrows = graph.arrows.filter(({ child, parent }) => dagreGraph.hasNode(child) && dagreGraph.hasNode(parent));
  for (const { child, parent } of arrows) dagreGraph.setEdge(child, parent);
  layout(dagreGraph);
  const nodes = tables.map((table): TableNode => {
    const { x, y } = dagreGraph.node(table.name) as Point;
    return {
      id: table.name,
      type: "table",
      position: { x: x - NODE_SIZE.width / 2, y: y - NODE_SIZE.height / 2 },
      draggable: false,
      data: { table },
    };
  });
  // Dagre aims each edge at a node's centre, so edges cut through neighbouring nodes. Anchor them on the side that
  // faces the gap between ranks instead.
  const anchorPoint = (name: string, towards: Point): Point => {
    const { x, y } = dagreGraph.node(name) as Point;
    const signX = Math.sign(towards.x - x);
    const signY = Math.sign(towards.y - y);
    return rankdir === "LR"
      ? { x: x + (signX * NODE_SIZE.width) / 2, y: y + signY * 14 }
      : { x: x + signX * 24, y: y + (signY * NODE_SIZE.height) / 2 };
  };
  const route = (child: string, parent: string) => {
    const { points } = dagreGraph.edge(child, parent) as { points: Point[] };
    const second = points[1];
    const lastButOne = points.at(-2);
    if (child === parent || !second || !lastButOne) return points;
    return [anchorPoint(child, second), ...points.slice(1, -1), anchorPoint(parent, lastButOne)];
  };
  const edges = arrows.map(({ child, parent, columns, brings_parent }, index): RoutedEdge => ({
    id: String(index),
    type: "routed",
    source: child,
    target: parent,
    ariaLabel: `${child} refers to ${parent} by ${columns}`,
    style: brings_parent ? undefined : { strokeDasharray: 4 },
    data: { path: pathAlong(route(child, parent)) },
  }));
  const { width = 1, height = 1 } = dagreGraph.graph();
  return { rankdir, nodes, edges, width, height };
}
