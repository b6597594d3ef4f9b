import "@xyflow/react/dist/style.css";
import "./canvas.css";
import { useElementSize } from "@mantine/hooks";
import {
  Background,
  Controls,
  type Edge,
  type EdgeTypes,
  MarkerType,
  type Node,
  type NodeTypes,
  ReactFlow,
  useNodesState,
  useReactFlow,
  useStore,
} from "@xyflow/react";
import { useEffect } from "react";

const FIT = { padding: 0.05, maxZoom: 1.1 };

/** Keeps all nodes in sight when they or the frame change their size. */
function Fit({ frame }: { frame: string }) {
  const { fitView } = useReactFlow();
  const sizes = useStore((state) => state.nodes.map((node) => `${node.id} ${node.measured?.height}`).join());
  useEffect(() => void fitView(FIT), [fitView, frame, sizes]);
  return null;
}

interface Props {
  label: string;
  nodes: Node[];
  edges: Edge[];
  nodeTypes: NodeTypes;
  edgeTypes?: EdgeTypes;
}

/** Nodes that cannot be linked or removed. `nodes` must be memoised. */
export function Diagram({ label, nodes, ...parts }: Props) {
  const { ref, width, height } = useElementSize();
  const [shown, setShown, onNodesChange] = useNodesState(nodes);
  useEffect(
    () =>
      setShown((old) => {
        const byId = new Map(old.map((node) => [node.id, node]));
        const keepsPlaces = old.length === nodes.length && nodes.every((node) => byId.has(node.id));
        return nodes.map((node) => ({
          ...byId.get(node.id),
          ...node,
          ...(keepsPlaces && node.draggable !== false && { position: byId.get(node.id)?.position ?? node.position }),
        }));
      }),
    [nodes, setShown],
  );
  return (
    <div ref={ref} className="fill">
      <ReactFlow
        aria-label={label}
        nodes={shown}
        {...parts}
        onNodesChange={onNodesChange}
        defaultEdgeOptions={{ markerEnd: { type: MarkerType.ArrowClosed, color: "#8793a1" } }}
        nodesConnectable={false}
        nodesFocusable={false}
        edgesFocusable={false}
        elementsSelectable={false}
        deleteKeyCode={null}
        panActivationKeyCode={null}
        zoomOnDoubleClick={false}
        minZoom={0.1}
        fitView
        fitViewOptions={FIT}
      >
        <Background gap={18} />
        <Controls showInteractive={false} orientation="horizontal" fitViewOptions={FIT} style={{ margin: 8 }} />
        <Fit frame={`${width} ${height}`} />
      </ReactFlow>
    </div>
  );
}
