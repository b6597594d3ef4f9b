import { SegmentedControl, Text } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { BaseEdge, type EdgeProps, Handle, type NodeProps, Position } from "@xyflow/react";
import { type ReactNode, useMemo, useState } from "react";
import type { Graph, Report } from "../api/engine";
import { Diagram } from "../flows/Diagram";
import { sum } from "../parts/collections";
import { Hint } from "../parts/Hint";
import { Chooser } from "../parts/VirtualList";
import { counted } from "../parts/words";
import { drawn, nearest, type RoutedEdge, type TableNode } from "./layout";
import { membershipsOf } from "./reasons";

function TableCard({ data: { table } }: NodeProps<TableNode>) {
  return (
    <div className="table-node" data-role={table.role} title={`${table.name}\n${table.why}`}>
      <Handle type="target" position={Position.Left} />
      <Text fw={650} truncate>
        {table.name}
      </Text>
      <Text size="xs" fz={13}>
        {table.size}
      </Text>
      <Hint lh={1.2} lineClamp={2}>
        {table.why}
      </Hint>
      <Handle type="source" position={Position.Right} />
    </div>
  );
}

function Route({ data, markerEnd, style }: EdgeProps<RoutedEdge>) {
  return <BaseEdge path={data?.path ?? ""} markerEnd={markerEnd} style={style} />;
}

const NODE_TYPES = { table: TableCard };
const EDGE_TYPES = { routed: Route };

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
  const scaleOf = (drawing: typeof across) => Math.min(1, width / drawing.width, height / drawing.height);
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
        <Hint className="fill clipped">
          {isPart
            ? `The graph has those nearest to ${first}. Pick another in the list.`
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
          key={`${picture.rankdir} ${first}`}
          label="Table graph"
          nodes={picture.nodes}
          edges={picture.edges}
          nodeTypes={NODE_TYPES}
          edgeTypes={EDGE_TYPES}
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
