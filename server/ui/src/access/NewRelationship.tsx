import { Group, MultiSelect, Select, TextInput } from "@mantine/core";
import { quoteIfNeeded, useTableDetails } from "../api/catalog";
import { compact } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { ErrorNotice } from "../parts/states";
import { useFields } from "../parts/useFields";
import { keyOf, type StepProps, tablesInFlow } from "./definition";

interface Side {
  table: string;
  columns: string[];
}

export const columnReference = (table: string, columns: string[]) =>
  `${table}.${columns.length > 1 ? `(${columns.join(", ")})` : columns[0]}`;

function SideInput({
  label,
  side,
  onChange,
  dataSource,
  catalog,
  access,
}: StepProps & { label: string; side: Side; onChange: (side: Side) => void }) {
  const details = useTableDetails(dataSource, catalog.find(side.table));
  return (
    <>
      <Group grow align="start">
        <Select
          label={`${label} table`}
          searchable
          limit={100}
          data={tablesInFlow(catalog, access).map(keyOf)}
          value={side.table || null}
          onChange={(table) => onChange({ table: table ?? "", columns: [] })}
        />
        <MultiSelect
          label={`${label} columns`}
          searchable
          disabled={!details.data}
          data={details.data?.columns.map((column) => column.name)}
          value={side.columns}
          onChange={(columns) => onChange({ ...side, columns })}
        />
      </Group>
      <ErrorNotice error={details.error} />
    </>
  );
}

export function NewRelationship({ onClose, ...step }: StepProps & { onClose: () => void }) {
  const emptySide: Side = { table: "", columns: [] };
  const {
    values: { child, parent, when },
    set,
    text,
  } = useFields({ child: emptySide, parent: emptySide, when: "" });
  const add = () => {
    const nameOf = (side: Side) => columnReference(side.table, side.columns.map(quoteIfNeeded));
    step.change({
      relationships: [
        ...(step.access.relationships ?? []),
        compact({ child: nameOf(child), parent: nameOf(parent), when }),
      ],
    });
    onClose();
  };
  return (
    <FormDialog
      title="Add a relationship"
      submitLabel="Add"
      action={{ mutate: add }}
      isSubmitDisabled={child.columns.length === 0 || child.columns.length !== parent.columns.length}
      onClose={onClose}
    >
      <SideInput {...step} label="Child" side={child} onChange={(side) => set({ child: side })} />
      <SideInput {...step} label="Parent" side={parent} onChange={(side) => set({ parent: side })} />
      <TextInput
        label="Only when"
        description="A condition on the child row, such as kind = 'car'. Use it if the column can refer to several tables."
        {...text("when")}
      />
    </FormDialog>
  );
}
