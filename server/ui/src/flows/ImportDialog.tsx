import { Button, FileButton, Text, Textarea } from "@mantine/core";
import { useState } from "react";
import { useNavigate } from "react-router";
import { api, unwrap, useAction } from "../api/client";
import { FormDialog } from "../parts/dialogs";
import { parseFlow } from "./document";

export function ImportDialog({ onClose }: { onClose: () => void }) {
  const navigate = useNavigate();
  const [input, setInput] = useState("");
  const importFlow = useAction(async () => {
    const isOptim = input.includes('"pipelines"');
    const text = isOptim
      ? (await unwrap(api.POST("/flow/import", { body: JSON.parse(input) as unknown }))).text
      : input;
    await navigate("/flows/new", { state: { text, name: String(parseFlow(text).flow.name ?? "") } });
  });
  const picker = (
    <FileButton
      accept=".json,.yaml,.yml"
      inputProps={{ "aria-label": "Flow file" }}
      onChange={(file) => void file?.text().then(setInput)}
    >
      {(props) => (
        <Button variant="default" {...props}>
          Choose a file
        </Button>
      )}
    </FileButton>
  );
  return (
    <FormDialog
      title="Import a flow"
      size={720}
      submitLabel="Open in the builder"
      action={importFlow}
      secondaryAction={picker}
      onClose={onClose}
    >
      <Text>
        Optim JSON is converted to a flow with the same connection names. A Veilflow flow file opens unchanged, so
        replace its URLs with connection names.
      </Text>
      <Textarea
        label="Optim JSON or Veilflow YAML"
        required
        rows={14}
        spellCheck={false}
        classNames={{ input: "mono" }}
        data-autofocus
        value={input}
        onChange={(event) => setInput(event.target.value)}
      />
    </FormDialog>
  );
}
