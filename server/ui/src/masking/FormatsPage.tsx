import { Text } from "@mantine/core";
import { IconRegex } from "@tabler/icons-react";
import { api, byId } from "../api/client";
import { type StoredFormat, useFormats, useRights } from "../api/queries";
import { formatInline } from "../flows/document";
import { AddButton, EditMenu } from "../parts/controls";
import { Confirmation, useDialog } from "../parts/dialogs";
import { Hint } from "../parts/Hint";
import { Page } from "../parts/Page";
import { QueryTable } from "../parts/PlainTable";
import { EmptyState } from "../parts/states";
import { FormatDialog } from "./FormatDialog";

export function FormatsPage() {
  const { canEdit, canChange } = useRights();
  const [open, dialog] = useDialog();
  const remove = ({ id, name }: StoredFormat) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "Flows that use this format will no longer run.",
      confirmLabel: "Remove",
      onConfirm: () => api.DELETE("/masking/format/{id}", byId(id)),
      invalidates: ["formats"],
    });
  return (
    <Page
      title="Custom formats"
      hint="Your own value formats, such as order numbers. The “custom” policy replaces a value with another in the same format."
      actions={canEdit && <AddButton label="Add format" onClick={() => open(FormatDialog, {})} />}
    >
      <div className="panel">
        <QueryTable
          label="Custom formats"
          query={useFormats()}
          empty={
            <EmptyState
              icon={IconRegex}
              title="No custom formats yet"
              hint="Add one as a regular expression or from parts. Every flow can then use it by its name."
            />
          }
          columns={[
            {
              title: "Name",
              cell: (format) => (
                <>
                  <Text fw={600}>{format.name}</Text>
                  <Hint>{format.description}</Hint>
                </>
              ),
            },
            { title: "Definition", cell: (format) => <span className="mono">{formatInline(format.value)}</span> },
            { title: "Owner", cell: (format) => format.user_name },
            {
              title: "",
              cell: (format) =>
                canChange(format) && (
                  <EditMenu
                    name={format.name}
                    onEdit={() => open(FormatDialog, { existing: format })}
                    onRemove={() => remove(format)}
                  />
                ),
            },
          ]}
        />
      </div>
      {dialog}
    </Page>
  );
}
