// Dialogs for saving a node and reusing it. A flow gets a copy of the saved node, so later changes do not affect it.

import { Button, Checkbox, Text, TextInput } from "@mantine/core";
import { IconBookmark } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { api, unwrap, useAction } from "../api/client";
import { isRecord } from "../parts/collections";
import { RowActions } from "../parts/controls";
import { Confirmation, Dialog, FormDialog, useDialog } from "../parts/dialogs";
import { Hint } from "../parts/Hint";
import { QueryTable } from "../parts/PlainTable";
import { EmptyState, ErrorNotice } from "../parts/states";
import { Time } from "../parts/Time";
import { useFields } from "../parts/useFields";
import type { Flow } from "./model";
import { NODE_TITLES, type NodeKind } from "./nodes";

const API_KINDS: Record<string, string> = { access: "access", mask: "transform", target: "insert" };

export function SaveNodeDialog({ kind, fragment, onClose }: { kind: NodeKind; fragment: Flow; onClose: () => void }) {
  const {
    values: { shared, ...labels },
    text,
    flag,
  } = useFields({ name: "", description: "", shared: false });
  const save = useAction(
    () =>
      api.POST("/node/{kind}", {
        params: { path: { kind: API_KINDS[kind] ?? "" } },
        body: { shared, app_data: { ...labels, flow_json: JSON.stringify(fragment) } },
      }),
    ["nodes"],
    onClose,
  );
  return (
    <FormDialog
      title={`Save this ${NODE_TITLES[kind].toLowerCase()} for reuse`}
      size="md"
      submitLabel="Save"
      action={save}
      onClose={onClose}
    >
      <TextInput label="Name" required data-autofocus {...text("name")} />
      <TextInput label="Description" {...text("description")} />
      <Checkbox label="All users may use it" {...flag("shared")} />
    </FormDialog>
  );
}

export function ReuseNodeDialog({
  kind: nodeKind,
  onUse,
  onClose,
}: {
  kind: NodeKind;
  onUse: (fragment: Flow) => void;
  onClose: () => void;
}) {
  const kind = API_KINDS[nodeKind] ?? "";
  const list = useQuery({
    queryKey: ["nodes", kind],
    queryFn: async () => (await unwrap(api.GET("/node/{kind}/list", { params: { path: { kind } } }))).nodes,
  });
  const loadNode = useAction(
    async (id: string) => {
      const { app_data: data } = await unwrap(api.GET("/node/{kind}/{id}", { params: { path: { kind, id } } }));
      if (!isRecord(data) || typeof data.flow_json !== "string")
        throw new Error(
          "This node is in Optim's format. Import a flow that contains it, and save the node from there.",
        );
      return JSON.parse(data.flow_json) as Flow;
    },
    [],
    onUse,
  );
  const [open, dialog] = useDialog();
  const remove = ({ id, name }: { id: string; name: string }) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "It can no longer be reused. Flows that already use it keep their copies.",
      confirmLabel: "Remove",
      onConfirm: () => api.DELETE("/node/{kind}/{id}", { params: { path: { kind, id } } }),
      invalidates: ["nodes"],
    });
  return (
    <Dialog
      title={`Use a saved ${NODE_TITLES[nodeKind].toLowerCase()}`}
      size={720}
      closeOnEscape={!dialog}
      onClose={onClose}
    >
      <QueryTable
        label="Saved nodes"
        query={list}
        empty={
          <EmptyState
            icon={IconBookmark}
            title="No saved nodes yet"
            hint="Set this node up in any flow, and choose “Save for reuse” in its menu."
          />
        }
        columns={[
          {
            title: "Name",
            cell: (node) => (
              <>
                <Text fw={600}>{node.name}</Text>
                <Hint>{node.description}</Hint>
              </>
            ),
          },
          { title: "By", cell: (node) => node.created_by_name },
          { title: "Saved", cell: (node) => <Time at={node.created_at} /> },
          {
            title: "",
            cell: (node) => (
              <RowActions>
                <Button size="xs" variant="default" onClick={() => remove(node)}>
                  Remove
                </Button>
                <Button size="xs" onClick={() => loadNode.mutate(node.id)}>
                  Use
                </Button>
              </RowActions>
            ),
          },
        ]}
      />
      <ErrorNotice error={loadNode.error} />
      {dialog}
    </Dialog>
  );
}
