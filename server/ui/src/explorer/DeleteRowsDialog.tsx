import { Text } from "@mantine/core";
import { api, unwrap } from "../api/client";
import type { DeletionReceipt } from "../api/engine";
import type { FileOutput } from "../api/queries";
import { useSubmission } from "../jobs/runs";
import { sum } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { formatCount } from "../parts/format";
import { Notice } from "../parts/states";
import { useTypedName } from "../parts/useTypedName";
import { ReceiptTable } from "./ReceiptTable";
import { useCountingRun } from "./useCountingRun";

/** Counts the rows in a dry run, and deletes them only after the user types the source's name. */
export function DeleteRowsDialog({
  archive: { id, name, source },
  onClose,
}: {
  archive: FileOutput;
  onClose: () => void;
}) {
  const submit = (confirm: boolean) => unwrap(api.POST("/file/delete-rows", { body: { id, confirm } }));
  const { result: receipt, status } = useCountingRun<DeletionReceipt>([id], () => submit(false));
  const { isConfirmed, input } = useTypedName(source);
  const remove = useSubmission(() => submit(true));
  const total = sum(receipt?.tables ?? [], (table) => table.deleted);
  return (
    <FormDialog
      title={`Delete archived rows from ${source}`}
      size={760}
      submitLabel={receipt ? `Delete ${formatCount(total, "row")}` : "Delete"}
      action={remove}
      isDangerous
      isSubmitDisabled={total === 0 || !isConfirmed}
      onClose={onClose}
    >
      <Text>
        This deletes the rows that were selected for {name}. A row is kept if it has changed since it was archived, or
        if a remaining row refers to it.
      </Text>
      {status}
      {receipt && (
        <>
          <div className="panel">
            <ReceiptTable receipt={receipt} />
          </div>
          {total === 0 ? <Notice tone="info">There is nothing to delete.</Notice> : input}
        </>
      )}
    </FormDialog>
  );
}
