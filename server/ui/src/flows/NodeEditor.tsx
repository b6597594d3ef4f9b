import { Wizard } from "../access/Wizard";
import { MaskEditor } from "../masking/MaskEditor";
import { compact } from "../parts/collections";
import { SourceDialog, TargetDialog } from "./EndDialogs";
import { ReuseDialog, StoreDialog } from "./Library";
import { type End, endOf, type Flow, shortEnd, targetsOf } from "./model";
import type { FlowNode } from "./nodes";

export interface Editing {
  action: "edit" | "store" | "reuse";
  node: Pick<FlowNode, "kind" | "index">;
}

function withTarget(flow: Flow, index: number, end: End | undefined): Flow {
  const targets = targetsOf(flow)
    .toSpliced(index, 1, ...(end ? [end] : []))
    .map(shortEnd);
  return { target: targets.length > 1 ? targets : targets[0] };
}

/** The changes that put `part` in a node's place. An empty one removes the node. */
export function replacing(flow: Flow, { kind, index }: Editing["node"], part: Flow): Flow {
  if (kind === "target") return withTarget(flow, index, targetsOf(part)[0]);
  if (kind === "mask") return { mask: part.mask, unlisted: part.unlisted, formats: part.formats };
  return { [kind]: part[kind] };
}

function partOf(flow: Flow, { kind, index }: Editing["node"]): Flow {
  return kind === "target" ? { target: targetsOf(flow)[index] } : compact(replacing(flow, { kind, index }, flow));
}

interface Props {
  flow: Flow;
  editing: Editing;
  onChange: (changes: Flow) => void;
  onClose: () => void;
}

export function NodeEditor({ flow, editing: { action, node }, onChange, onClose }: Props) {
  const apply = (changes: Flow) => {
    onChange(changes);
    onClose();
  };
  const source = endOf(flow.source);
  if (action === "store") return <StoreDialog kind={node.kind} part={partOf(flow, node)} onClose={onClose} />;
  if (action === "reuse")
    return <ReuseDialog kind={node.kind} onUse={(part) => apply(replacing(flow, node, part))} onClose={onClose} />;
  if (node.kind === "target") {
    return (
      <TargetDialog
        end={endOf(targetsOf(flow)[node.index])}
        onApply={(end) => apply(withTarget(flow, node.index, end))}
        onClose={onClose}
      />
    );
  }
  if (node.kind === "source")
    return <SourceDialog end={source} onApply={(end) => apply({ source: shortEnd(end) })} onClose={onClose} />;
  // The other two list the source's tables, so they open once it is chosen.
  if (!source.url)
    return <SourceDialog end={source} onApply={(end) => onChange({ source: shortEnd(end) })} onClose={onClose} />;
  const Editor = node.kind === "access" ? Wizard : MaskEditor;
  return <Editor flow={flow} onApply={apply} onClose={onClose} />;
}
