import { Button, Menu, Text } from "@mantine/core";
import { IconPlus, IconRegex } from "@tabler/icons-react";
import { useState } from "react";
import { api, byId } from "../api/client";
import { type StoredFormat, useFormats, useRights } from "../api/queries";
import { inline } from "../flows/document";
import { useConfirmation } from "../parts/dialogs";
import { Page } from "../parts/Page";
import { PlainTable, RowMenu } from "../parts/PlainTable";
import { Await, Empty } from "../parts/states";
import { FormatDialog } from "./FormatDialog";

export function FormatsPage() {
  const { canEdit, canChange } = useRights();
  const [edited, setEdited] = useState<{ old?: StoredFormat }>();
  const [ask, confirmation] = useConfirmation();
  const remove = ({ id, name }: StoredFormat) =>
    ask({
      title: `Remove ${name}?`,
      text: "A flow that names it is refused from then on.",
      verb: "Remove",
      perform: () => api.DELETE("/masking/format/{id}", byId(id)),
      stale: ["formats"],
    });
  return (
    <Page
      title="Custom formats"
      hint="Shapes of your own, such as order numbers. The policy “custom” swaps a value for another of the same shape."
      actions={
        canEdit && (
          <Button leftSection={<IconPlus size={16} />} onClick={() => setEdited({})}>
            Add format
          </Button>
        )
      }
    >
      <div className="panel">
        <Await query={useFormats()}>
          {(formats) =>
            formats.length === 0 ? (
              <Empty
                icon={IconRegex}
                title="No custom formats yet"
                hint="Add one as a regular expression or from parts. Every flow can then use it by its name."
              />
            ) : (
              <PlainTable
                label="Custom formats"
                rows={formats}
                columns={[
                  {
                    title: "Name",
                    cell: (own) => (
                      <>
                        <Text fw={600}>{own.name}</Text>
                        <Text size="xs" c="dimmed">
                          {own.description}
                        </Text>
                      </>
                    ),
                  },
                  { title: "Definition", cell: (own) => <span className="mono">{inline(own.value)}</span> },
                  { title: "Owner", cell: (own) => own.user_name },
                  {
                    title: "",
                    cell: (own) =>
                      canChange(own) && (
                        <RowMenu name={own.name}>
                          <Menu.Item onClick={() => setEdited({ old: own })}>Edit</Menu.Item>
                          <Menu.Item color="red" onClick={() => remove(own)}>
                            Remove
                          </Menu.Item>
                        </RowMenu>
                      ),
                  },
                ]}
              />
            )
          }
        </Await>
      </div>
      {edited && <FormatDialog old={edited.old} onClose={() => setEdited(undefined)} />}
      {confirmation}
    </Page>
  );
}
