import { Button, Checkbox, Group, Menu, Textarea, TextInput } from "@mantine/core";
import { IconPlayerPlay } from "@tabler/icons-react";
import { useState } from "react";
import { useLocation, useNavigate, useParams } from "react-router";
import { api, unwrap, useAction } from "../api/client";
import { ensureUnchanged } from "../api/conflicts";
import { loadSavedFlow, useRights, useSavedFlow } from "../api/queries";
import { RunDialog } from "../jobs/RunDialog";
import { RowMenu } from "../parts/controls";
import { FormDialog } from "../parts/dialogs";
import { download } from "../parts/download";
import { Page } from "../parts/Page";
import { Await, ErrorNotice, Notice, Tag } from "../parts/states";
import { useFields } from "../parts/useFields";
import { Builder } from "./Builder";
import { type Draft, useDraft } from "./useDraft";

const BLANK_DRAFT: Draft = { name: "", description: "", shared: false, text: "", revision: 0 };

interface DetailsProps {
  title: string;
  draft: Draft;
  save: (draft: Draft) => Promise<unknown>;
  onClose: () => void;
}

function DetailsDialog({ title, draft, save, onClose }: DetailsProps) {
  const { values, text, flag } = useFields(draft);
  const action = useAction(() => save(values), [], onClose);
  return (
    <FormDialog title={title} size="md" submitLabel="Save" action={action} onClose={onClose}>
      <TextInput label="Name" required data-autofocus {...text("name")} />
      <Textarea label="Description" {...text("description")} />
      <Checkbox
        label="All users may see it"
        description="Only you and admins may change or run it."
        {...flag("shared")}
      />
    </FormDialog>
  );
}

interface Props {
  id?: string;
  saved: Draft;
  canChange: boolean;
  isOptim?: boolean;
}

function FlowEditor({ id, saved, canChange, isOptim }: Props) {
  const navigate = useNavigate();
  const { canEdit } = useRights();
  // The import dialog passes the imported flow in the router's location state.
  const location = useLocation();
  const { draft, change, isDirty, discard, leaveDialog } = useDraft(
    id ?? location.key,
    saved,
    location.state as Partial<Draft>,
  );
  const [dialog, setDialog] = useState<"details" | "copy" | "run">();
  const close = () => setDialog(undefined);
  const create = useAction(
    ({ name, description, shared, text }: Draft) =>
      unwrap(api.POST("/flow", { body: { name, description, shared, text } })),
    ["flows"],
    (created) => {
      discard();
      return navigate(`/flows/${created.id}`, { replace: !id });
    },
  );
  const update = useAction(
    async ({ name, description, shared, text, revision }: Draft) => {
      const current = await loadSavedFlow(id ?? "");
      ensureUnchanged(saved.name, revision, current.revision, "save a copy, or load the saved version");
      await api.PUT("/flow", { body: { id, name, description, shared, text } });
      change({ name, description, shared, revision: revision + 1 });
    },
    ["flows"],
  );
  const run = () => (isDirty ? update.mutate(draft, { onSuccess: () => setDialog("run") }) : setDialog("run"));
  const loadSaved = () => {
    update.reset();
    change(saved);
  };

  const actions = (
    <>
      <RowMenu name="this flow">
        {canChange && id && <Menu.Item onClick={() => setDialog("details")}>Rename and share</Menu.Item>}
        {canEdit && id && <Menu.Item onClick={() => setDialog("copy")}>Save a copy</Menu.Item>}
        <Menu.Item onClick={() => download(`${draft.name || "flow"}.yaml`, draft.text)}>Download as YAML</Menu.Item>
      </RowMenu>
      {canChange && (
        <Button
          variant={id ? "default" : "filled"}
          disabled={!isDirty}
          loading={update.isPending}
          onClick={() => (id ? update.mutate(draft) : setDialog("details"))}
        >
          Save
        </Button>
      )}
      {canChange && id && (
        <Button leftSection={<IconPlayerPlay size={16} />} onClick={run}>
          {isDirty ? "Save and run" : "Run"}
        </Button>
      )}
    </>
  );
  const badge = isDirty ? (
    <Tag tone="warn">Not saved</Tag>
  ) : (
    id && <Tag>{canChange ? "Saved" : "Owned by another user"}</Tag>
  );
  return (
    <Page title={draft.name || "New flow"} hint={draft.description} badge={badge} actions={actions} fullHeight>
      {!dialog && <ErrorNotice error={update.error} />}
      {saved.revision > draft.revision && (
        <Notice tone="warn">
          <Group justify="space-between" gap="xs">
            A newer version of this flow has been saved. Loading it replaces what you see here.
            <Button size="compact-sm" variant="default" onClick={loadSaved}>
              Load the saved version
            </Button>
          </Group>
        </Notice>
      )}
      {isOptim && (
        <Notice tone="info">
          This flow is stored as Optim's JSON. Saving a change converts it to the YAML shown here.
        </Notice>
      )}
      <Builder text={draft.text} isReadOnly={!canEdit} onChange={(text) => change({ text })} />
      {dialog === "details" && (
        <DetailsDialog
          title={id ? "Rename and share" : "Save the flow"}
          draft={draft}
          save={id ? update.mutateAsync : create.mutateAsync}
          onClose={close}
        />
      )}
      {dialog === "copy" && (
        <DetailsDialog
          title="Save a copy"
          draft={{ ...draft, name: `${draft.name} copy` }}
          save={create.mutateAsync}
          onClose={close}
        />
      )}
      {dialog === "run" && id && <RunDialog flowId={id} name={draft.name} onClose={close} />}
      {leaveDialog}
    </Page>
  );
}

export function BuilderPage() {
  const { id = "new" } = useParams();
  const { canChange, canEdit } = useRights();
  const flow = useSavedFlow(id === "new" ? undefined : id);
  if (id === "new") return <FlowEditor saved={BLANK_DRAFT} canChange={canEdit} />;
  return (
    <Await query={flow}>
      {(details) => {
        const text = details.text ?? JSON.stringify(details.pipeline, null, 2);
        const { name, description, shared, revision } = details;
        return (
          <FlowEditor
            key={details.id}
            id={details.id}
            saved={{ name, description, shared, text, revision }}
            canChange={canChange(details)}
            isOptim={!!details.pipeline}
          />
        );
      }}
    </Await>
  );
}
