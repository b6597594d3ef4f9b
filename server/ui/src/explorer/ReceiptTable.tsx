import type { DeletionReceipt } from "../api/engine";
import { PlainTable } from "../parts/PlainTable";

export function ReceiptTable({ receipt }: { receipt: DeletionReceipt }) {
  return (
    <PlainTable
      label="Rows by table"
      rows={receipt.tables}
      columns={[
        { title: "Table", cell: (table) => table.name },
        { title: "Archived", count: (table) => table.selected },
        { title: receipt.status === "done" ? "Deleted" : "To delete", count: (table) => table.deleted },
        { title: "Not found", count: (table) => table.not_found },
        { title: "Changed since", count: (table) => table.changed },
        { title: "Parent changed", count: (table) => table.parent_changed ?? 0 },
        { title: "Still referenced", count: (table) => table.still_referenced },
      ]}
    />
  );
}
