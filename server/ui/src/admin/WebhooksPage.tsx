import { Button, Checkbox, Group, Text, TextInput } from "@mantine/core";
import { IconWebhook } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { ALL_ITEMS, api, byId, type Schemas, unwrapList, useAction } from "../api/client";
import { STATUSES, StatusTag } from "../jobs/StatusTag";
import { AddButton } from "../parts/controls";
import { Confirmation, FormDialog, useDialog } from "../parts/dialogs";
import { Page } from "../parts/Page";
import { QueryTable } from "../parts/PlainTable";
import { EmptyState } from "../parts/states";
import { useFields } from "../parts/useFields";

const FINAL_STATUSES: Schemas["Status"][] = ["FINISHED", "FAILED", "KILLED"];

function WebhookDialog({ onClose }: { onClose: () => void }) {
  const { values, set, text } = useFields({ name: "", url: "", secret: "", statuses: FINAL_STATUSES });
  const save = useAction(
    () => api.POST("/webhooks", { body: { ...values, secret: values.secret || undefined } }),
    ["webhooks"],
    onClose,
  );
  return (
    <FormDialog
      title="Add a webhook"
      submitLabel="Save"
      action={save}
      isSubmitDisabled={values.statuses.length === 0}
      onClose={onClose}
    >
      <TextInput label="Name" required data-autofocus {...text("name")} />
      <TextInput
        label="URL"
        type="url"
        required
        description="After you save, only the host is shown."
        {...text("url")}
      />
      <TextInput
        label="Secret"
        type="password"
        autoComplete="new-password"
        description="If set, the X-Veilflow-Signature header contains the body's HMAC."
        {...text("secret")}
      />
      <Checkbox.Group
        label="Notify when a run is"
        value={values.statuses}
        onChange={(statuses) => set({ statuses: statuses as Schemas["Status"][] })}
      >
        <Group mt={4}>
          {FINAL_STATUSES.map((status) => (
            <Checkbox key={status} value={status} label={STATUSES[status][0]} />
          ))}
        </Group>
      </Checkbox.Group>
    </FormDialog>
  );
}

export function WebhooksPage() {
  const [open, dialog] = useDialog();
  const webhooks = useQuery({
    queryKey: ["webhooks"],
    queryFn: () => unwrapList(api.GET("/webhooks", { params: { query: ALL_ITEMS } })),
  });
  const remove = ({ id, name }: { id: string; name: string }) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "It will no longer be notified of runs.",
      confirmLabel: "Remove",
      onConfirm: () => api.DELETE("/webhooks/{id}", byId(id)),
      invalidates: ["webhooks"],
    });
  return (
    <Page
      title="Webhooks"
      hint="Other systems that are notified when a run ends."
      actions={<AddButton label="Add webhook" onClick={() => open(WebhookDialog, {})} />}
    >
      <div className="panel">
        <QueryTable
          label="Webhooks"
          query={webhooks}
          empty={
            <EmptyState
              icon={IconWebhook}
              title="No webhooks yet"
              hint="Add one to start tests after a copy is refreshed, or to send an alert when a run fails."
            />
          }
          columns={[
            { title: "Name", cell: (webhook) => <Text fw={600}>{webhook.name}</Text> },
            { title: "Host", cell: (webhook) => webhook.host },
            {
              title: "Notified of",
              cell: (webhook) => (
                <Group gap={6}>
                  {(webhook.statuses.length ? webhook.statuses : FINAL_STATUSES).map((status) => (
                    <StatusTag key={status} status={status} />
                  ))}
                </Group>
              ),
            },
            {
              title: "",
              cell: (webhook) => (
                <Button size="xs" variant="default" onClick={() => remove(webhook)}>
                  Remove
                </Button>
              ),
            },
          ]}
        />
      </div>
      {dialog}
    </Page>
  );
}
