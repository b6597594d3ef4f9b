import { Button, Text } from "@mantine/core";
import { IconDatabase, IconDatabaseImport, IconEye, IconPlus } from "@tabler/icons-react";
import { useDeferredValue, useMemo, useRef, useState } from "react";
import { EmptyState } from "../parts/states";
import { Canvas, type NodeAction } from "./Canvas";
import { parseFlow, withChanges } from "./document";
import { type Flow, FLOW_KEYS, targetsOf } from "./model";
import { changesToReplaceNode, type NodeEdit, NodeEditor } from "./NodeEditor";
import { type Finding, nodesOf } from "./nodes";
import { usePlan } from "./plan";
import { PlanPanel } from "./PlanPanel";
import { type EditorHandle, YamlEditor } from "./YamlEditor";

export function Builder({
  text,
  isReadOnly,
  onChange,
}: {
  text: string;
  isReadOnly: boolean;
  onChange: (text: string) => void;
}) {
  const editor = useRef<EditorHandle>(null);
  const [editing, setEditing] = useState<NodeEdit>();
  const deferredText = useDeferredValue(text);
  const { flow, syntaxErrors, nodeAt } = useMemo(() => parseFlow(deferredText), [deferredText]);
  const nodes = useMemo(() => nodesOf(flow), [flow]);
  const targetCount = targetsOf(flow).length;
  const isEditable = !isReadOnly && syntaxErrors.length === 0;
  // A flow that only lacks its source or target gets a prompt. Any other mistake goes to the server, which knows its cure.
  const isUnfinished =
    syntaxErrors.length === 0 &&
    Object.keys(flow).every((key) => FLOW_KEYS.includes(key)) &&
    (!flow.source || targetCount === 0);
  const canPlan = !isReadOnly && !isUnfinished;
  const plan = usePlan(text, { enabled: canPlan });
  // A plan with a report says nothing about a syntax error: it is of an earlier text.
  const planFindings = canPlan && (isEditable || !plan.data?.report) ? plan.data?.findings : undefined;
  const findings = useMemo(
    () =>
      (planFindings ?? syntaxErrors).map((finding): Finding => ({
        ...finding,
        node: finding.line ? nodeAt(finding.line, finding.column ?? 1) : undefined,
      })),
    [planFindings, syntaxErrors, nodeAt],
  );

  const change = (changes: Flow) => onChange(withChanges(text, changes));
  const handleAction = (action: NodeAction, node: NodeEdit["node"]) =>
    action === "remove" ? change(changesToReplaceNode(flow, node, {})) : setEditing({ action, node });
  const addTarget = () => handleAction("edit", { kind: "target", index: targetCount });

  const placeholder = isReadOnly ? (
    <EmptyState
      icon={IconEye}
      title="Read-only access"
      hint="Checking or editing a flow requires the editor role. Ask an admin for it."
    />
  ) : !isUnfinished ? null : !flow.source ? (
    <EmptyState
      icon={IconDatabase}
      title="Start with the source"
      hint="Click each node from left to right, or write the YAML. Both edit the same flow."
    >
      <Button onClick={() => handleAction("edit", { kind: "source", index: 0 })}>Choose the source</Button>
    </EmptyState>
  ) : (
    targetCount === 0 && (
      <EmptyState
        icon={IconDatabaseImport}
        title="Choose where the copy goes"
        hint="Once it has a target, the flow is checked as you edit it. Nothing is written until you run it."
      >
        <Button onClick={addTarget}>Choose the target</Button>
      </EmptyState>
    )
  );

  return (
    <div className="builder fill">
      <div className="panel column" style={{ position: "relative" }}>
        <Canvas nodes={nodes} findings={findings} onAction={isEditable ? handleAction : undefined} />
        {isEditable && targetCount > 0 && (
          <Button
            pos="absolute"
            top={8}
            left={8}
            size="compact-xs"
            variant="default"
            leftSection={<IconPlus size={13} />}
            onClick={addTarget}
          >
            Add target
          </Button>
        )}
      </div>
      <PlanPanel
        flow={flow}
        text={text}
        plan={plan}
        findings={findings}
        placeholder={placeholder}
        onShow={(finding) => editor.current?.show(finding)}
      />
      <div className="panel column">
        <div className="bar">
          <Text fw={600}>YAML</Text>
        </div>
        <YamlEditor ref={editor} text={text} findings={findings} isReadOnly={isReadOnly} onChange={onChange} />
      </div>
      {editing && <NodeEditor flow={flow} editing={editing} onChange={change} onClose={() => setEditing(undefined)} />}
    </div>
  );
}
