import { Autocomplete, Button, Checkbox, Group, NativeSelect, TextInput } from "@mantine/core";
import { useNavigate } from "react-router";
import { api, byId, useAction } from "../api/client";
import { useFlows, useRights, useSavedFlow } from "../api/queries";
import { FormDialog } from "../parts/dialogs";
import { ErrorNotice } from "../parts/states";
import { useFields } from "../parts/useFields";
import { type Task, taskLabel } from "./runs";
import { describeCron, type Schedule } from "./schedules";
import { useDeletionGuard } from "./useDeletionGuard";

const PRESETS = {
  Hourly: "0 * * * *",
  Nightly: "30 2 * * *",
  Weekdays: "0 6 * * 1-5",
  Weekly: "0 3 * * 0",
  Monthly: "0 3 1 * *",
};
const TASK_CHOICES = [
  { value: "", label: "The flow's default" },
  ...(["run", "archive", "catch_up"] as const).map((value) => ({ value, label: taskLabel(value) })),
];

export function ScheduleDialog({
  existing,
  flowId = "",
  onClose,
}: {
  existing?: Schedule;
  flowId?: string;
  onClose: () => void;
}) {
  const navigate = useNavigate();
  const { canChange } = useRights();
  const flows = useFlows().data?.filter(canChange) ?? [];
  const { values, set, text, flag } = useFields({
    flow_id: flowId,
    name: "",
    cron: PRESETS.Nightly,
    time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
    task: "",
    verify: false,
    ...existing,
  });
  const flowName = flows.find(({ id }) => id === values.flow_id)?.name;
  const body = {
    ...values,
    name: values.name || (flowName ?? ""),
    task: (values.task || null) as Task | null,
    time_zone: values.time_zone || null,
  };
  const flow = useSavedFlow(values.flow_id || undefined);
  const { deletes, isBlocked, guard } = useDeletionGuard(flow.data?.text ?? "", body.task);
  const save = useAction(
    async () => {
      if (existing) await api.PUT("/schedules/{id}", { ...byId(existing.id), body });
      else await api.POST("/schedules", { body });
    },
    ["schedules"],
    () => (flowId ? navigate("/schedules") : onClose()),
  );
  return (
    <FormDialog
      title={existing ? `Edit ${existing.name}` : "Schedule a flow"}
      submitLabel="Save"
      action={save}
      isDangerous={deletes}
      isSubmitDisabled={!flow.data || isBlocked}
      onClose={onClose}
    >
      <Group grow>
        <NativeSelect
          label="Flow"
          required
          data-autofocus
          data={[{ value: "", label: "Choose a flow" }, ...flows.map(({ id, name }) => ({ value: id, label: name }))]}
          {...text("flow_id")}
        />
        <TextInput label="Name" placeholder={flowName} {...text("name")} />
      </Group>
      <Group grow align="start">
        <TextInput
          label="Cron expression"
          required
          classNames={{ input: "mono" }}
          description={describeCron(values.cron) || "Minute, hour, day, month and weekday."}
          {...text("cron")}
        />
        <Autocomplete
          label="Time zone"
          placeholder="UTC"
          limit={50}
          data={Intl.supportedValuesOf("timeZone")}
          value={values.time_zone ?? ""}
          onChange={(time_zone) => set({ time_zone })}
        />
      </Group>
      <Group gap={6}>
        {Object.entries(PRESETS).map(([label, cron]) => (
          <Button
            key={label}
            size="compact-xs"
            variant={cron === values.cron ? "light" : "default"}
            onClick={() => set({ cron })}
          >
            {label}
          </Button>
        ))}
      </Group>
      <NativeSelect label="Task" data={TASK_CHOICES} {...text("task")} />
      <Checkbox label="Read each copy back and verify it" {...flag("verify")} />
      <ErrorNotice error={flow.error} />
      {guard}
    </FormDialog>
  );
}
