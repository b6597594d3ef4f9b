// Where the tables and the arrows of the table graph go.

import { Graph as Layout, layout } from "@dagrejs/dagre";
import type { Edge, Node } from "@xyflow/react";
import type { Graph } from "../api/engine";
import type { Membership } from "./reasons";

/** Nobody could read a picture of more. */
const MOST_DRAWN = 24;
const SIZE = { width: 150, height: 76 };

export type TableNode = Node<{ table: Membership }>;
export type RoutedEdge = Edge<{ path: string }>;

interface Point {
  x: number;
  y: number;
}

/** The tables that are fewest steps away from the first. */
export function nearest(tables: Membership[], graph: Graph, first: string | undefined) {
  if (tables.length <= MOST_DRAWN) return tables;
  const chosen = new Set(first ? [first] : []);
  for (const name of chosen) {
    for (const { child, parent } of graph.arrows) {
      if (chosen.size < MOST_DRAWN && (child === name || parent === name)) chosen.add(child).add(parent);
    }
  }
  return tables.filter((table) => chosen.has(table.name));
}

/** An SVG path along the points, with its corners rounded. */
function pathAlong(points: Point[]) {
  const step = ({ x, y }: Point, index: number) => {
    const next = points[index + 1];
    if (index === 0) return `M${x},${y}`;
    return next ? `Q${x},${y} ${(x + next.x) / 2},${(y + next.y) / 2}` : `L${x},${y}`;
  };
  return points.map(step).join("");
}

export function drawn(tables: Membership[], graph: Graph, rankdir: "LR" | "BT") {
  const places = new Layout()
    .setGraph({ rankdir, nodesep: 20, ranksep: 32, edgesep: 12 })
    .setDefaultEdgeLabel(() => ({}));
  for (const { name } of tables) places.setNode(name, { ...SIZE });
  const arrows = graph.arrows.filter(({ child, parent }) => places.hasNode(child) && places.hasNode(parent));
  for (const { child, parent } of arrows) places.setEdge(child, parent);
  layout(places);
  const nodes = tables.map((table): TableNode => {
    const { x, y } = places.node(table.name) as Point;
    return {
      id: table.name,
      type: "table",
      position: { x: x - SIZE.width / 2, y: y - SIZE.height / 2 },
      draggable: false,
      data: { table },
    };
  });
  // The layout aims at a table's centre, and so cuts through its neighbours. These ends are on the side that faces the gap.
  const endOf = (name: string, towards: Point): Point => {
    const { x, y } = places.node(name) as Point;
    const [across, up] = [Math.sign(towards.x - x), Math.sign(towards.y - y)];
    return rankdir === "LR"
      ? { x: x + (across * SIZE.width) / 2, y: y + up * 14 }
      : { x: x + across * 24, y: y + (up * SIZE.height) / 2 };
  };
  const route = (child: string, parent: string) => {
    const { points } = places.edge(child, parent) as { points: Point[] };
    const [second, lastButOne] = [points[1], points.at(-2)];
    if (child === parent || !second || !lastButOne) return points;
    return [endOf(child, second), ...points.slice(1, -1), endOf(parent, lastButOne)];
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
  const { width = 1, height = 1 } = places.graph();
  return { rankdir, nodes, edges, width, height };
}
