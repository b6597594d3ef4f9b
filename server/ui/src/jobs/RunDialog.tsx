import { Checkbox, Radio, Stack } from "@mantine/core";
import { useState } from "react";
import { useSavedFlow } from "../api/queries";
import { parseFlow } from "../flows/document";
import { targetsOf } from "../flows/model";
import { FormDialog } from "../parts/dialogs";
import { Await, Notice } from "../parts/states";
import { submitFlow, type Task, TASKS, useSubmission } from "./runs";
import { useDeletionGuard } from "./useDeletionGuard";

interface Props {
  flowId: string;
  name: string;
  task?: Task;
  onClose: () => void;
}

export function RunDialog({ flowId, name, task: initialTask, onClose }: Props) {
  const saved = useSavedFlow(flowId);
  const { flow } = parseFlow(saved.data?.text ?? "");
  const [chosen, setChosen] = useState(initialTask);
  const [verify, setVerify] = useState(false);
  const task = chosen ?? (flow.after_archive === "delete" ? "archive" : "replicate" in flow ? "replicate" : "run");
  const start = useSubmission(() => submitFlow(flowId, { task, verify: task === "run" && verify }));
  const replacedTargets = targetsOf(flow).filter((target) => target.mode === "replace" && task !== "remove_replica");
  const { deletes, isBlocked, guard } = useDeletionGuard(saved.data?.text ?? "", task);
  return (
    <FormDialog
      title={`Run ${name}`}
      size={560}
      submitLabel="Start"
      action={start}
      isDangerous={deletes}
      isSubmitDisabled={!saved.data || isBlocked}
      onClose={onClose}
    >
      <Await query={saved}>
        {() => (
          <Radio.Group aria-label="Task" value={task} onChange={(value) => setChosen(value as Task)}>
            <Stack gap="sm">
              {Object.entries(TASKS).map(([value, [label, hint]]) => (
                <Radio key={value} value={value} label={label} description={hint} />
              ))}
            </Stack>
          </Radio.Group>
        )}
      </Await>
      {task === "run" && (
        <Checkbox
          label="Read the copy back and verify it"
          checked={verify}
          onChange={(event) => setVerify(event.target.checked)}
        />
      )}
      {replacedTargets.map(({ url }) => (
        <Notice key={url} tone="warn">
          This replaces the rows of the flow's tables in {url}.
        </Notice>
      ))}
      {guard}
    </FormDialog>
  );
}
