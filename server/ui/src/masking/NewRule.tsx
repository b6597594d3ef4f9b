import { Autocomplete, Group, Select } from "@mantine/core";
import { useState } from "react";
import { type Catalog, type DataSource, quoteIfNeeded, type Table, useTableDetails } from "../api/catalog";
import { FormDialog } from "../parts/dialogs";
import { ErrorNotice } from "../parts/states";

interface Props {
  dataSource: DataSource;
  catalog: Catalog;
  tables: Table[];
  onAdd: (name: string) => void;
  onClose: () => void;
}

const ALL_TABLES = { value: "*", label: "All tables that have the column" };

export function NewRule({ dataSource, catalog, tables, onAdd, onClose }: Props) {
  const [table, setTable] = useState<string | null>(null);
  const [column, setColumn] = useState("");
  const details = useTableDetails(dataSource, catalog.find(table ?? ""));
  return (
    <FormDialog
      title="Add a rule"
      submitLabel="Add"
      action={{ mutate: () => onAdd(`${table}.${column}`) }}
      isSubmitDisabled={!table || !column}
      onClose={onClose}
    >
      <Group grow align="start">
        <Select
          label="Table"
          searchable
          limit={100}
          data={[ALL_TABLES, ...tables.map((table) => table.key)]}
          value={table}
          onChange={setTable}
        />
        <Autocomplete
          label="Column"
          description="A name, a pattern such as *_phone, or a path such as prefs.email."
          data={details.data?.columns.map((column) => quoteIfNeeded(column.name))}
          value={column}
          onChange={setColumn}
        />
      </Group>
      <ErrorNotice error={details.error} />
    </FormDialog>
  );
}
