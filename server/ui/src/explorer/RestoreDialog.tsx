import { NativeSelect, Text } from "@mantine/core";
import { useState } from "react";
import { loadCatalog } from "../api/catalog";
import { api, unwrap } from "../api/client";
import type { TableComparison } from "../api/engine";
import type { FileOutput } from "../api/queries";
import { LocationInput } from "../connections/LocationInput";
import { MODES } from "../flows/model";
import { useSubmission } from "../jobs/runs";
import { sum } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { formatCount } from "../parts/format";
import { PlainTable } from "../parts/PlainTable";
import { Notice } from "../parts/states";
import { useFields } from "../parts/useFields";
import { useTypedName } from "../parts/useTypedName";
import { useCountingRun } from "./useCountingRun";

interface Props {
  archive: FileOutput;
  onClose: () => void;
}

const RESTORE_MODES = (["append", "merge", "create", "replace"] as const).map((value) => ({
  value,
  label: MODES[value],
}));

const useRestore = (archive: FileOutput, target: string, mode: string) =>
  useSubmission(() => unwrap(api.POST("/file/restore", { body: { id: archive.id, target, mode } })));

const removedRows = (table: TableComparison) => table.rows_in_b - table.equal - table.changed;

/** Compares the target with the archive to count the rows that would be lost, and asks for the target's name. */
function ReplaceDialog({ archive, target, onClose }: Props & { target: string }) {
  const { result, hasFailed, status } = useCountingRun<{ tables: TableComparison[] }>(
    [archive.id, target],
    async () => {
      const tables = (await loadCatalog({ kind: "file", id: archive.id })).tables.map((table) => table.label);
      return unwrap(api.POST("/compare", { body: { a: archive.location, b: target, tables } }));
    },
  );
  const { isConfirmed, input } = useTypedName(target);
  const restore = useRestore(archive, target, "replace");
  return (
    <FormDialog
      title={`Replace the rows in ${target}`}
      size={760}
      submitLabel="Replace"
      action={restore}
      isDangerous
      isSubmitDisabled={!isConfirmed}
      onClose={onClose}
    >
      {status}
      {result && (
        <>
          <Notice tone="warn">
            This removes {formatCount(sum(result.tables, removedRows), "row")} that {archive.name} does not have, and
            overwrites{" "}
            {formatCount(
              sum(result.tables, (table) => table.changed),
              "changed row",
            )}
            .
          </Notice>
          <div className="panel">
            <PlainTable
              label="Rows by table"
              rows={result.tables}
              columns={[
                { title: "Table", cell: (table) => table.name },
                { title: "Rows now", count: (table) => table.rows_in_b },
                { title: "To remove", count: removedRows },
                { title: "To overwrite", count: (table) => table.changed },
              ]}
            />
          </div>
        </>
      )}
      {/* An empty folder cannot be compared, but is a valid target. */}
      {hasFailed && (
        <Notice tone="warn">
          The rows could not be counted. Every row of the archive's tables that is not in the archive will be removed.
        </Notice>
      )}
      {(result || hasFailed) && input}
    </FormDialog>
  );
}

export function RestoreDialog({ archive, onClose }: Props) {
  const { values, set, text } = useFields({ target: "", mode: "append" });
  const [isConfirming, setConfirming] = useState(false);
  const restore = useRestore(archive, values.target, values.mode);
  const replaces = values.mode === "replace";
  if (isConfirming) return <ReplaceDialog archive={archive} target={values.target} onClose={onClose} />;
  return (
    <FormDialog
      title={`Restore ${archive.name}`}
      submitLabel={replaces ? "Count the rows" : "Restore"}
      action={replaces ? { mutate: () => setConfirming(true) } : restore}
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
