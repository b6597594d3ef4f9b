import { AccessWizard } from "../access/AccessWizard";
import { MaskEditor } from "../masking/MaskEditor";
import { compact } from "../parts/collections";
import { type Endpoint, type Flow, targetsOf, toEndpoint, toRecord, toShorthand } from "./model";
import type { FlowNode } from "./nodes";
import { ReuseNodeDialog, SaveNodeDialog } from "./SavedNodeDialogs";
import { SourceDialog } from "./SourceDialog";
import { TargetDialog } from "./TargetDialog";

export interface NodeEdit {
  action: "edit" | "store" | "reuse";
  node: Pick<FlowNode, "kind" | "index">;
}

function withTarget(flow: Flow, index: number, endpoint: Endpoint | undefined): Flow {
  const targets = targetsOf(flow)
    .toSpliced(index, 1, ...(endpoint ? [endpoint] : []))
    .map(toShorthand);
  return { target: targets.length > 1 ? targets : targets[0] };
}

/** Returns the changes that replace a node with `fragment`. An empty fragment removes the node. */
export function changesToReplaceNode(flow: Flow, { kind, index }: NodeEdit["node"], fragment: Flow): Flow {
  if (kind === "target") return withTarget(flow, index, targetsOf(fragment)[0]);
  if (kind === "mask") {
    // The flow's own formats are kept, because no form could write them again.
    const formats = fragment.formats && { formats: { ...toRecord(flow.formats), ...fragment.formats } };
    return { mask: fragment.mask, unlisted: fragment.unlisted, ...formats };
  }
  return { [kind]: fragment[kind] };
}

function fragmentOf(flow: Flow, { kind, index }: NodeEdit["node"]): Flow {
  return kind === "target"
    ? { target: targetsOf(flow)[index] }
    : compact(changesToReplaceNode(flow, { kind, index }, flow));
}

interface Props {
  flow: Flow;
  editing: NodeEdit;
  onChange: (changes: Flow) => void;
  onClose: () => void;
}

export function NodeEditor({ flow, editing: { action, node }, onChange, onClose }: Props) {
  const apply = (changes: Flow) => {
    onChange(changes);
    onClose();
  };
  const source = toEndpoint(flow.source);
  if (action === "store")
    return <SaveNodeDialog kind={node.kind} fragment={fragmentOf(flow, node)} onClose={onClose} />;
  if (action === "reuse")
    return (
      <ReuseNodeDialog
        kind={node.kind}
        onUse={(fragment) => apply(changesToReplaceNode(flow, node, fragment))}
        onClose={onClose}
      />
    );
  if (node.kind === "target") {
    return (
      <TargetDialog
        flow={flow}
        index={node.index}
        onApply={(endpoint, replicate) => apply({ ...withTarget(flow, node.index, endpoint), replicate })}
        onClose={onClose}
      />
    );
  }
  if (node.kind === "source")
    return (
      <SourceDialog
        endpoint={source}
        onApply={(endpoint) => apply({ source: toShorthand(endpoint) })}
        onClose={onClose}
      />
    );
  // The access and mask editors list the source's tables, so ask for the source first.
  if (!source.url)
    return (
      <SourceDialog
        endpoint={source}
        onApply={(endpoint) => onChange({ source: toShorthand(endpoint) })}
        onClose={onClose}
      />
    );
  const Editor = node.kind === "access" ? AccessWizard : MaskEditor;
  return <Editor flow={flow} onApply={apply} onClose={onClose} />;
}
