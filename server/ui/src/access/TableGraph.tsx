import { Graph as Layout, layout } from "@dagrejs/dagre";
import { SegmentedControl, Text } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { Handle, MarkerType, type Node, type NodeProps, Position } from "@xyflow/react";
import { type ReactNode, useMemo, useState } from "react";
import type { Graph, Report } from "../api/engine";
import { Diagram } from "../flows/Diagram";
import { sum } from "../parts/collections";
import { Chooser } from "../parts/VirtualList";
import { counted } from "../parts/words";
import { type Membership, membershipsOf } from "./reasons";

/** Nobody could read a picture of more. */
const MOST_DRAWN = 60;
const SIZE = { width: 150, height: 76 };

type TableNode = Node<{ table: Membership }>;

function TableCard({
  data: { table },
  sourcePosition = Position.Right,
  targetPosition = Position.Left,
}: NodeProps<TableNode>) {
  return (
    <div className="table-node" data-role={table.role} title={`${table.name}\n${table.why}`}>
      <Handle type="target" position={targetPosition} />
      <Text fw={650} truncate>
        {table.name}
      </Text>
      <Text size="xs" fz={13}>
        {table.size}
      </Text>
      <Text size="xs" c="dimmed" lh={1.2} lineClamp={2}>
        {table.why}
      </Text>
      <Handle type="source" position={sourcePosition} />
    </div>
  );
}

const NODE_TYPES = { table: TableCard };

/** The tables that are fewest steps away from the first. */
function nearest(tables: Membership[], graph: Graph, first: string | undefined) {
  if (tables.length <= MOST_DRAWN) return tables;
  const chosen = new Set(first ? [first] : []);
  for (const name of chosen) {
    for (const { child, parent } of graph.arrows) {
      if (chosen.size < MOST_DRAWN && (child === name || parent === name)) chosen.add(child).add(parent);
    }
  }
  return tables.filter((table) => chosen.has(table.name));
}

function drawn(tables: Membership[], graph: Graph, rankdir: "LR" | "BT") {
  const places = new Layout()
    .setGraph({ rankdir, nodesep: 24, ranksep: 26, edgesep: 8 })
    .setDefaultEdgeLabel(() => ({}));
  for (const { name } of tables) places.setNode(name, { ...SIZE });
  const arrows = graph.arrows.filter(
    ({ child, parent }) => child !== parent && places.hasNode(child) && places.hasNode(parent),
  );
  for (const { child, parent } of arrows) places.setEdge(child, parent);
  layout(places);
  const nodes = tables.map((table): TableNode => {
    const { x, y } = places.node(table.name) as { x: number; y: number };
    return {
      id: table.name,
      type: "table",
      position: { x, y },
      data: { table },
      ...(rankdir === "BT" && { sourcePosition: Position.Top, targetPosition: Position.Bottom }),
    };
  });
  const edges = arrows.map(({ child, parent, columns, brings_parent }, index) => ({
    id: String(index),
    source: child,
    target: parent,
    ariaLabel: `${child} refers to ${parent} by ${columns}`,
    markerEnd: { type: MarkerType.ArrowClosed, color: "#8793a1" },
    style: brings_parent ? undefined : { strokeDasharray: 4 },
  }));
  const { width = 1, height = 1 } = places.graph();
  return { rankdir, nodes, edges, width, height };
}

export function TableGraph({ graph, report, action }: { graph: Graph; report: Report; action?: ReactNode }) {
  const [view, setView] = useState("Graph");
  const [centre, setCentre] = useState<string>();
  const tables = useMemo(() => membershipsOf(graph, report), [graph, report]);
  const first = centre ?? (tables.find((table) => table.role === "start") ?? tables[0])?.name;
  const { ref, width, height } = useElementSize();
  const [across, upwards] = useMemo(() => {
    const shown = nearest(tables, graph, first);
    return [drawn(shown, graph, "LR"), drawn(shown, graph, "BT")] as const;
  }, [tables, graph, first]);
  const scaleOf = (own: typeof across) => Math.min(1, width / own.width, height / own.height);
  const picture = scaleOf(upwards) > scaleOf(across) ? upwards : across;
  const isPart = picture.nodes.length < tables.length;
  return (
    <div ref={ref} className="column fill">
      <div className="bar">
        <Text fw={600} flex="none">
          {counted(tables.length, "table")}
          {report.counts &&
            `, ${counted(
              sum(tables, (table) => table.rows),
              "row",
            )}`}
        </Text>
        <Text size="xs" c="dimmed" className="fill clipped">
          {isPart
            ? `The graph has those nearest to ${first}. Pick another in the list.`
            : "Arrows point from child to parent."}
        </Text>
        {action}
        <SegmentedControl
          size="xs"
          flex="none"
          aria-label="View"
          data={["Graph", "List"]}
          value={view}
          onChange={setView}
        />
      </div>
      {view === "Graph" ? (
        <Diagram
          key={`${picture.rankdir} ${first}`}
          label="Table graph"
          nodes={picture.nodes}
          edges={picture.edges}
          nodeTypes={NODE_TYPES}
        />
      ) : (
        <Chooser
          label="tables"
          items={tables}
          nameOf={(table) => table.name}
          current={centre}
          onChoose={(table) => {
            setCentre(table.name);
            setView("Graph");
          }}
          note={(table) => (
            <>
              <Text c="dimmed" w="40%" truncate>
                {table.why}
              </Text>
              <Text className="number" w={170}>
                {table.size}
              </Text>
            </>
          )}
        />
      )}
    </div>
  );
}
