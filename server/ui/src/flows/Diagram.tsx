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

const FIT_OPTIONS = { padding: 0.05, maxZoom: 1.1 };

/** Keeps all nodes in view when the nodes or the frame are resized. */
function AutoFit({ frame }: { frame: string }) {
  const { fitView } = useReactFlow();
  const sizes = useStore((state) => state.nodes.map((node) => `${node.id} ${node.measured?.height}`).join());
  useEffect(() => void fitView(FIT_OPTIONS), [fitView, frame, sizes]);
  return null;
}

interface Props {
  label: string;
  nodes: Node[];
  edges: Edge[];
  nodeTypes: NodeTypes;
  edgeTypes?: EdgeTypes;
}

/** A diagram whose nodes the user cannot connect or delete. `nodes` must be memoised. */
export function Diagram({ label, nodes, ...flowProps }: Props) {
  const { ref, width, height } = useElementSize();
  const [currentNodes, setCurrentNodes, onNodesChange] = useNodesState(nodes);
  useEffect(
    () =>
      setCurrentNodes((old) => {
        const byId = new Map(old.map((node) => [node.id, node]));
        const keepsPositions = old.length === nodes.length && nodes.every((node) => byId.has(node.id));
        return nodes.map((node) => ({
          ...byId.get(node.id),
          ...node,
          ...(keepsPositions && node.draggable !== false && { position: byId.get(node.id)?.position ?? node.position }),
        }));
      }),
    [nodes, setCurrentNodes],
  );
  return (
    <div ref={ref} className="fill">
      <ReactFlow
        aria-label={label}
        nodes={currentNodes}
        {...flowProps}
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
        fitViewOptions={FIT_OPTIONS}
      >
        <Background gap={18} />
        <Controls showInteractive={false} orientation="horizontal" fitViewOptions={FIT_OPTIONS} style={{ margin: 8 }} />
        <AutoFit frame={`${width} ${height}`} />
      </ReactFlow>
    </div>
  );
}
