import { MultiSelect, NativeSelect, Text, TextInput } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, unwrap, useAction } from "../api/client";
import type { DeletionReceipt } from "../api/engine";
import { type FileOutput, useArchives } from "../api/queries";
import { LocationInput } from "../connections/LocationInput";
import { MODES } from "../flows/model";
import { useReport, useRun, useSubmission } from "../jobs/runs";
import { sum } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { formatCount } from "../parts/format";
import { ErrorNotice, Loading, Notice, Problems } from "../parts/states";
import { useFields } from "../parts/useFields";
import { ReceiptTable } from "./ReceiptTable";

interface Props {
  archive: FileOutput;
  onClose: () => void;
}

const RESTORE_MODES = (["append", "merge", "create", "replace"] as const).map((value) => ({
  value,
  label: MODES[value],
}));

export function RestoreDialog({ archive, onClose }: Props) {
  const { values, set, text } = useFields({ id: archive.id, target: "", mode: "append" });
  const restore = useSubmission(() => unwrap(api.POST("/file/restore", { body: values })));
  const replaces = values.mode === "replace";
  return (
    <FormDialog
      title={`Restore ${archive.name}`}
      submitLabel="Restore"
      action={restore}
      isDangerous={replaces}
      onClose={onClose}
    >
      <Text>
        The archive has {formatCount(archive.rows ?? 0, "row")} from {archive.source}. Either all of them are restored,
        or none are.
      </Text>
      <LocationInput label="Restore into" isTarget value={values.target} onChange={(target) => set({ target })} />
      <NativeSelect label="Mode" data={RESTORE_MODES} {...text("mode")} />
      {replaces && <Notice tone="warn">Every row of these tables that is not in the archive will be removed.</Notice>}
    </FormDialog>
  );
}

/** Counts the rows in a dry run, and deletes them only after the user types the source's name. */
export function DeleteRowsDialog({ archive: { id, name, source }, onClose }: Props) {
  const submit = (confirm: boolean) => unwrap(api.POST("/file/delete-rows", { body: { id, confirm } }));
  const dryRun = useQuery({
    queryKey: ["counting", id],
    queryFn: () => submit(false),
    gcTime: 0,
    staleTime: Infinity,
  });
  const run = useRun(dryRun.data?.submissionId);
  const report = useReport(run.data?.status === "FINISHED" ? run.data.submission_id : undefined);
  const receipt = report.data as DeletionReceipt | undefined;
  const [confirmation, setConfirmation] = useState("");
  const remove = useSubmission(() => submit(true));
  const total = sum(receipt?.tables ?? [], (table) => table.deleted);
  const error =
    dryRun.error ??
    run.error ??
    report.error ??
    (run.data?.status === "KILLED" ? new Error("The count was cancelled.") : null);
  return (
    <FormDialog
      title={`Delete archived rows from ${source}`}
      size={760}
      submitLabel={receipt ? `Delete ${formatCount(total, "row")}` : "Delete"}
      action={remove}
      isDangerous
      isSubmitDisabled={total === 0 || confirmation !== source}
      onClose={onClose}
    >
      <Text>
        This deletes the rows that were selected for {name}. A row is kept if it has changed since it was archived, or
        if a remaining row refers to it.
      </Text>
      <ErrorNotice error={error} />
      <Problems problems={run.data?.errors ?? []} />
      {receipt ? (
        <div className="panel">
          <ReceiptTable receipt={receipt} />
        </div>
      ) : (
        !error && run.data?.status !== "FAILED" && <Loading label="Counting the rows" />
      )}
      {receipt &&
        (total === 0 ? (
          <Notice tone="info">There is nothing to delete.</Notice>
        ) : (
          <TextInput
            label={`To confirm, type ${source}`}
            autoComplete="off"
            value={confirmation}
            onChange={(event) => setConfirmation(event.target.value)}
          />
        ))}
    </FormDialog>
  );
}

export function CollectionDialog({ onClose }: { onClose: () => void }) {
  const { values, set, text } = useFields({ name: "", archives: [] as string[] });
  const archives = useArchives().data?.map(({ id, name }) => ({ value: id, label: name }));
  const save = useAction(() => api.POST("/file/collections", { body: values }), ["collections"], onClose);
  return (
    <FormDialog
      title="Add a collection"
      submitLabel="Save"
      action={save}
      isSubmitDisabled={values.archives.length === 0}
      onClose={onClose}
    >
      <TextInput label="Name" required data-autofocus {...text("name")} />
      <MultiSelect
        label="Archives"
        description="Tables with the same name in these archives are read as one table."
        searchable
        data={archives}
        value={values.archives}
        onChange={(ids) => set({ archives: ids })}
      />
    </FormDialog>
  );
}
