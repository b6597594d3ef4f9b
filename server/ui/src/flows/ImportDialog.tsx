import { Button, FileButton, Text, Textarea } from "@mantine/core";
import { useState } from "react";
import { useNavigate } from "react-router";
import { api, result, useAction } from "../api/client";
import { FormDialog } from "../parts/dialogs";
import { readFlow } from "./document";

export function ImportDialog({ onClose }: { onClose: () => void }) {
  const navigate = useNavigate();
  const [given, setGiven] = useState("");
  const open = useAction(async () => {
    const isOptim = given.includes('"pipelines"');
    const text = isOptim
      ? (await result(api.POST("/flow/import", { body: JSON.parse(given) as unknown }))).text
      : given;
    await navigate("/flows/new", { state: { text, name: String(readFlow(text).flow.name ?? "") } });
  });
  const picker = (
    <FileButton
      accept=".json,.yaml,.yml"
      inputProps={{ "aria-label": "Flow file" }}
      onChange={(file) => void file?.text().then(setGiven)}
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
      action={open}
      aside={picker}
      onClose={onClose}
    >
      <Text>
        Optim's JSON is translated, and keeps the names of its connections. A flow file opens as it is; put connections'
        names in place of its URLs.
      </Text>
      <Textarea
        label="Optim JSON or Veilflow YAML"
        required
        rows={14}
        spellCheck={false}
        classNames={{ input: "mono" }}
        data-autofocus
        value={given}
        onChange={(event) => setGiven(event.target.value)}
      />
    </FormDialog>
  );
}
