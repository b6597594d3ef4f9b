import { MultiSelect, TextInput } from "@mantine/core";
import { api, useAction } from "../api/client";
import { useArchives } from "../api/queries";
import { FormDialog } from "../parts/dialogs";
import { useFields } from "../parts/useFields";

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
