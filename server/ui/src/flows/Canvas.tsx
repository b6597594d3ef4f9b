import { Group, Menu, Text, UnstyledButton } from "@mantine/core";
import { IconDatabase, IconDatabaseImport, IconMasksTheater, IconSitemap } from "@tabler/icons-react";
import { Handle, type Node, type NodeProps, Position } from "@xyflow/react";
import { createContext, use, useMemo } from "react";
import { RowMenu } from "../parts/controls";
import { capitaliseMessage, formatCount } from "../parts/format";
import { Hint } from "../parts/Hint";
import { ServerText } from "../parts/ServerText";
import { Diagram } from "./Diagram";
import { type Finding, type FlowNode, NODE_TITLES } from "./nodes";

export type NodeAction = "edit" | "store" | "reuse" | "remove";
type Handler = (action: NodeAction, node: FlowNode) => void;
type CardNode = Node<{ node: FlowNode; findings: Finding[] }>;

const ICONS = { source: IconDatabase, access: IconSitemap, mask: IconMasksTheater, target: IconDatabaseImport };
const COLUMN_STEP = 216;
const ROW_STEP = 190;
const ActionContext = createContext<Handler | undefined>(undefined);

function Card({ data: { node, findings } }: NodeProps<CardNode>) {
  const onAction = use(ActionContext);
  const NodeIcon = ICONS[node.kind];
  const title = NODE_TITLES[node.kind];
  const errors = findings.filter((finding) => finding.is_error);
  const tone = errors.length ? "bad" : findings.length ? "warn" : undefined;
  return (
    <div className="flow-node" role="group" aria-label={`${title} node`} data-unset={!node.isSet} data-fault={tone}>
      <Handle type="target" position={Position.Left} style={{ top: 59 }} />
      <UnstyledButton className="flow-node-body" disabled={!onAction} onClick={() => onAction?.("edit", node)}>
        <Group gap={6} c="var(--accent)" mb={6} wrap="nowrap">
          <NodeIcon size={17} />
          <Text size="xs" fw={650}>
            {title}
          </Text>
        </Group>
        <Text fw={650} fz={15} truncate title={node.headline}>
          {node.headline}
        </Text>
        {node.details.map((line) => (
          <Hint key={line} lineClamp={2}>
            {line}
          </Hint>
        ))}
      </UnstyledButton>
      {onAction && node.kind !== "source" && (
        <div className="flow-node-menu nodrag">
          <RowMenu name={title}>
            <Menu.Item onClick={() => onAction("reuse", node)}>Use a saved node</Menu.Item>
            <Menu.Item disabled={!node.isSet} onClick={() => onAction("store", node)}>
              Save for reuse
            </Menu.Item>
            <Menu.Item disabled={!node.isSet} onClick={() => onAction("remove", node)}>
              Remove from the flow
            </Menu.Item>
          </RowMenu>
        </div>
      )}
      {tone && (
        <div className="flow-node-finding" data-tone={tone}>
          <Text inherit fw={650}>
            {errors.length ? formatCount(errors.length, "error") : formatCount(findings.length, "warning")}
          </Text>
          {errors[0] && (
            <Text inherit lineClamp={2} title={errors[0].message}>
              <ServerText text={capitaliseMessage(errors[0].message)} />
            </Text>
          )}
        </div>
      )}
      <Handle type="source" position={Position.Right} style={{ top: 59 }} />
    </div>
  );
}

const NODE_TYPES = { card: Card };

/** Without `onAction`, the nodes are read-only. */
export function Canvas({ nodes, findings, onAction }: { nodes: FlowNode[]; findings: Finding[]; onAction?: Handler }) {
  const cards = useMemo(() => {
    const middle = (nodes.filter((node) => node.kind === "target").length - 1) / 2;
    return nodes.map((node, position): CardNode => ({
      id: node.id,
      type: "card",
      position: {
        x: (position - node.index) * COLUMN_STEP,
        y: (node.kind === "target" ? node.index : middle) * ROW_STEP,
      },
      data: { node, findings: findings.filter((finding) => finding.node === node.id) },
    }));
  }, [nodes, findings]);
  const edges = nodes.slice(1).map(({ id, kind }, previousIndex) => ({
    id,
    source: kind === "target" ? "mask" : (nodes[previousIndex]?.id ?? ""),
    target: id,
  }));
  return (
    <ActionContext value={onAction}>
      <Diagram label="Flow canvas" nodes={cards} edges={edges} nodeTypes={NODE_TYPES} />
    </ActionContext>
  );
}
