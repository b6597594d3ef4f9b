import { AccessWizard } from "../access/AccessWizard";
import { MaskEditor } from "../masking/MaskEditor";
import { compact } from "../parts/collections";
import { SourceDialog, TargetDialog } from "./EndpointDialogs";
import { type Endpoint, type Flow, targetsOf, toEndpoint, toShorthand } from "./model";
import type { FlowNode } from "./nodes";
import { ReuseNodeDialog, SaveNodeDialog } from "./SavedNodeDialogs";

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
  if (kind === "mask") return { mask: fragment.mask, unlisted: fragment.unlisted, formats: fragment.formats };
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
        endpoint={toEndpoint(targetsOf(flow)[node.index])}
        onApply={(endpoint) => apply(withTarget(flow, node.index, endpoint))}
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
