import { SegmentedControl, Text } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { BaseEdge, type EdgeProps, Handle, type NodeProps, Position } from "@xyflow/react";
import { type ReactNode, useMemo, useState } from "react";
import type { Graph, Report } from "../api/engine";
import { Diagram } from "../flows/Diagram";
import { sum } from "../parts/collections";
import { formatCount } from "../parts/format";
import { Hint } from "../parts/Hint";
import { SelectList } from "../parts/VirtualList";
import { layOutGraph, nearestTables, type RoutedEdge, type TableNode } from "./layout";
import { summariseTables } from "./tableSummaries";

function TableCard({ data: { table } }: NodeProps<TableNode>) {
  return (
    <div className="table-node" data-role={table.role} title={`${table.name}\n${table.reason}`}>
      <Handle type="target" position={Position.Left} />
      <Text fw={650} truncate>
        {table.name}
      </Text>
      <Text size="xs" fz={13}>
        {table.rowsLabel}
      </Text>
      <Hint lh={1.2} lineClamp={2}>
        {table.reason}
      </Hint>
      <Handle type="source" position={Position.Right} />
    </div>
  );
}

function RoutedEdgePath({ data, markerEnd, style }: EdgeProps<RoutedEdge>) {
  return <BaseEdge path={data?.path ?? ""} markerEnd={markerEnd} style={style} />;
}

const NODE_TYPES = { table: TableCard };
const EDGE_TYPES = { routed: RoutedEdgePath };

export function TableGraph({ graph, report, action }: { graph: Graph; report: Report; action?: ReactNode }) {
  const [view, setView] = useState("Graph");
  const [centre, setCentre] = useState<string>();
  const tables = useMemo(() => summariseTables(graph, report), [graph, report]);
  const focusTable = centre ?? (tables.find((table) => table.role === "start") ?? tables[0])?.name;
  const { ref, width, height } = useElementSize();
  const [horizontal, vertical] = useMemo(() => {
    const shown = nearestTables(tables, graph, focusTable);
    return [layOutGraph(shown, graph, "LR"), layOutGraph(shown, graph, "BT")] as const;
  }, [tables, graph, focusTable]);
  const scaleOf = (layout: typeof horizontal) => Math.min(1, width / layout.width, height / layout.height);
  const bestLayout = scaleOf(vertical) > scaleOf(horizontal) ? vertical : horizontal;
  const isPartial = bestLayout.nodes.length < tables.length;
  return (
    <div ref={ref} className="column fill">
      <div className="bar">
        <Text fw={600} flex="none">
          {formatCount(tables.length, "table")}
          {report.counts &&
            `, ${formatCount(
              sum(tables, (table) => table.rows),
              "row",
            )}`}
        </Text>
        <Hint className="fill clipped">
          {isPartial
            ? `Showing the tables nearest to ${focusTable}. Pick another table in the list.`
            : "Arrows point from child to parent."}
        </Hint>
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
          key={`${bestLayout.rankdir} ${focusTable}`}
          label="Table graph"
          nodes={bestLayout.nodes}
          edges={bestLayout.edges}
          nodeTypes={NODE_TYPES}
          edgeTypes={EDGE_TYPES}
        />
      ) : (
        <SelectList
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
              <Text c="dimmed" w="40%" truncate visibleFrom="sm">
                {table.reason}
              </Text>
              <Text className="number" w={{ sm: 170 }}>
                {table.rowsLabel}
              </Text>
            </>
          )}
        />
      )}
    </div>
  );
}
