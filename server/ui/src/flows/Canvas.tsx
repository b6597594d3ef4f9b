import { Group, Menu, Text, UnstyledButton } from "@mantine/core";
import { IconDatabase, IconDatabaseImport, IconMasksTheater, IconSitemap } from "@tabler/icons-react";
import { Handle, type Node, type NodeProps, Position } from "@xyflow/react";
import { createContext, use, useMemo } from "react";
import { RowMenu } from "../parts/controls";
import { Hint } from "../parts/Hint";
import { Prose } from "../parts/Prose";
import { counted, headline } from "../parts/words";
import { Diagram } from "./Diagram";
import { type Finding, type FlowNode, NODE_TITLES } from "./nodes";

export type NodeAction = "edit" | "store" | "reuse" | "remove";
type Handler = (action: NodeAction, node: FlowNode) => void;
type CardNode = Node<{ node: FlowNode; findings: Finding[] }>;

const ICONS = { source: IconDatabase, access: IconSitemap, mask: IconMasksTheater, target: IconDatabaseImport };
const [COLUMN_STEP, ROW_STEP] = [216, 190];
const Actions = createContext<Handler | undefined>(undefined);

function Card({ data: { node, findings } }: NodeProps<CardNode>) {
  const act = use(Actions);
  const [Picture, title] = [ICONS[node.kind], NODE_TITLES[node.kind]];
  const errors = findings.filter((finding) => finding.is_error);
  const tone = errors.length ? "bad" : findings.length ? "warn" : undefined;
  return (
    <div className="flow-node" role="group" aria-label={`${title} node`} data-unset={!node.isSet} data-fault={tone}>
      <Handle type="target" position={Position.Left} style={{ top: 59 }} />
      <UnstyledButton className="flow-node-body" disabled={!act} onClick={() => act?.("edit", node)}>
        <Group gap={6} c="var(--accent)" mb={6} wrap="nowrap">
          <Picture size={17} />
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
      {act && node.kind !== "source" && (
        <div className="flow-node-menu nodrag">
          <RowMenu name={title}>
            <Menu.Item onClick={() => act("reuse", node)}>Use a saved one</Menu.Item>
            <Menu.Item disabled={!node.isSet} onClick={() => act("store", node)}>
              Save for reuse
            </Menu.Item>
            <Menu.Item disabled={!node.isSet} onClick={() => act("remove", node)}>
              Remove from the flow
            </Menu.Item>
          </RowMenu>
        </div>
      )}
      {tone && (
        <div className="flow-node-finding" data-tone={tone}>
          <Text inherit fw={650}>
            {errors.length ? counted(errors.length, "error") : counted(findings.length, "warning")}
          </Text>
          {errors[0] && (
            <Text inherit lineClamp={2} title={errors[0].message}>
              <Prose of={headline(errors[0].message)} />
            </Text>
          )}
        </div>
      )}
      <Handle type="source" position={Position.Right} style={{ top: 59 }} />
    </div>
  );
}

const NODE_TYPES = { card: Card };

/** With no `onAction`, the nodes cannot be edited. */
export function Canvas({ nodes, findings, onAction }: { nodes: FlowNode[]; findings: Finding[]; onAction?: Handler }) {
  const cards = useMemo(() => {
    const middle = (nodes.filter((node) => node.kind === "target").length - 1) / 2;
    return nodes.map((node, place): CardNode => ({
      id: node.id,
      type: "card",
      position: { x: (place - node.index) * COLUMN_STEP, y: (node.kind === "target" ? node.index : middle) * ROW_STEP },
      data: { node, findings: findings.filter((finding) => finding.node === node.id) },
    }));
  }, [nodes, findings]);
  const edges = nodes.slice(1).map(({ id, kind }, before) => ({
    id,
    source: kind === "target" ? "mask" : (nodes[before]?.id ?? ""),
    target: id,
  }));
  return (
    <Actions value={onAction}>
      <Diagram label="Flow canvas" nodes={cards} edges={edges} nodeTypes={NODE_TYPES} />
    </Actions>
  );
}
