import { Button, Text } from "@mantine/core";
import { IconDatabase, IconDatabaseImport, IconEye, IconPlus } from "@tabler/icons-react";
import { useDeferredValue, useMemo, useRef, useState } from "react";
import { Empty } from "../parts/states";
import { Canvas, type NodeAction } from "./Canvas";
import { readFlow, withChanges } from "./document";
import { endOf, type Flow, targetsOf } from "./model";
import { type Editing, NodeEditor, replacing } from "./NodeEditor";
import { type Finding, nodesOf } from "./nodes";
import { Outlook } from "./Outlook";
import { usePlan } from "./plan";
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
  const [editing, setEditing] = useState<Editing>();
  const readText = useDeferredValue(text);
  const { flow, syntaxErrors, nodeAt } = useMemo(() => readFlow(readText), [readText]);
  const nodes = useMemo(() => nodesOf(flow), [flow]);
  const [hasSource, targets] = [!!endOf(flow.source).url, targetsOf(flow).length];
  const isEditable = !isReadOnly && syntaxErrors.length === 0;
  const isPlanned = isEditable && hasSource && targets > 0;
  const plan = usePlan(text, { enabled: isPlanned });
  const planned = isPlanned ? plan.data?.findings : undefined;
  const findings = useMemo(
    () =>
      (planned ?? syntaxErrors).map((finding): Finding => ({
        ...finding,
        node: finding.line ? nodeAt(finding.line, finding.column ?? 1) : undefined,
      })),
    [planned, syntaxErrors, nodeAt],
  );

  const change = (changes: Flow) => onChange(withChanges(text, changes));
  const act = (action: NodeAction, node: Editing["node"]) =>
    action === "remove" ? change(replacing(flow, node, {})) : setEditing({ action, node });
  const addTarget = () => act("edit", { kind: "target", index: targets });

  const guide = isReadOnly ? (
    <Empty
      icon={IconEye}
      title="You can look, but not change"
      hint="To check or edit a flow takes the role of editor. Ask an admin for it."
    />
  ) : !isEditable ? null : !hasSource ? (
    <Empty
      icon={IconDatabase}
      title="Start with the source"
      hint="Click each node from left to right, or write the YAML. Both are the same flow."
    >
      <Button onClick={() => act("edit", { kind: "source", index: 0 })}>Choose the source</Button>
    </Empty>
  ) : (
    targets === 0 && (
      <Empty
        icon={IconDatabaseImport}
        title="Choose where the copy goes"
        hint="Once it has a target, the flow is checked as you edit it. Nothing is written until you run it."
      >
        <Button onClick={addTarget}>Choose the target</Button>
      </Empty>
    )
  );

  return (
    <div className="builder fill">
      <div className="panel column" style={{ position: "relative" }}>
        <Canvas nodes={nodes} findings={findings} onAction={isEditable ? act : undefined} />
        {isEditable && targets > 0 && (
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
      <Outlook
        flow={flow}
        text={text}
        plan={plan}
        findings={findings}
        guide={guide}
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
