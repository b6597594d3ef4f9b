import { Autocomplete, Group, Select } from "@mantine/core";
import { useState } from "react";
import { type Catalog, type Place, spelled, type Table, useTableDetails } from "../api/catalog";
import { FormDialog } from "../parts/dialogs";
import { Failure } from "../parts/states";

interface Props {
  place: Place;
  catalog: Catalog;
  tables: Table[];
  onAdd: (name: string) => void;
  onClose: () => void;
}

const ALL_TABLES = { value: "*", label: "All tables that have the column" };

export function NewRule({ place, catalog, tables, onAdd, onClose }: Props) {
  const [table, setTable] = useState<string | null>(null);
  const [column, setColumn] = useState("");
  const details = useTableDetails(place, catalog.find(table ?? ""));
  return (
    <FormDialog
      title="Add a rule"
      submitLabel="Add"
      action={{ mutate: () => onAdd(`${table}.${column}`) }}
      isBlocked={!table || !column}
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
          data={details.data?.columns.map((column) => spelled(column.name))}
          value={column}
          onChange={setColumn}
        />
      </Group>
      <Failure error={details.error} />
    </FormDialog>
  );
}
