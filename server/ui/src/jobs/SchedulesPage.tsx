import { Anchor, Switch, Text } from "@mantine/core";
import { IconCalendarTime } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { api, byId, useAction } from "../api/client";
import { useFlows, useRights } from "../api/queries";
import { AddButton, EditMenu } from "../parts/controls";
import { Confirmation, useDialog } from "../parts/dialogs";
import { Hint } from "../parts/Hint";
import { Page } from "../parts/Page";
import { QueryTable } from "../parts/PlainTable";
import { EmptyState, ErrorNotice, Tag } from "../parts/states";
import { Time } from "../parts/Time";
import { ScheduleDialog } from "./ScheduleDialog";
import { describeCron, loadSchedules, type Schedule } from "./schedules";

export function SchedulesPage() {
  const { canEdit, canChange } = useRights();
  const flows = useFlows().data;
  const [open, dialog] = useDialog();
  const schedules = useQuery({ queryKey: ["schedules"], queryFn: loadSchedules, refetchInterval: 30_000 });
  const toggle = useAction(
    (schedule: Schedule) =>
      api.PUT("/schedules/{id}", { ...byId(schedule.id), body: { ...schedule, paused: !schedule.paused } }),
    ["schedules"],
  );
  const remove = ({ id, name }: Schedule) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "The flow is kept, but no longer runs on this schedule.",
      confirmLabel: "Remove",
      onConfirm: () => api.DELETE("/schedules/{id}", byId(id)),
      invalidates: ["schedules"],
    });
  return (
    <Page
      title="Schedules"
      hint="Flows that run automatically."
      actions={canEdit && <AddButton label="Add schedule" onClick={() => open(ScheduleDialog, {})} />}
    >
      <ErrorNotice error={toggle.error} />
      <div className="panel">
        <QueryTable
          label="Schedules"
          query={schedules}
          empty={
            <EmptyState
              icon={IconCalendarTime}
              title="No schedules yet"
              hint="Add one to refresh a copy each night, or on any other cron schedule."
            />
          }
          columns={[
            {
              title: "On",
              width: 70,
              cell: (schedule) => (
                <Switch
                  aria-label={`${schedule.name} is on`}
                  checked={!schedule.paused}
                  disabled={!canChange(schedule)}
                  onChange={() => toggle.mutate(schedule)}
                />
              ),
            },
            { title: "Name", cell: (schedule) => <Text fw={600}>{schedule.name}</Text> },
            {
              title: "Flow",
              cell: (schedule) => (
                <Anchor component={Link} to={`/flows/${schedule.flow_id}`}>
                  {flows?.find((flow) => flow.id === schedule.flow_id)?.name ?? schedule.flow_id}
                </Anchor>
              ),
            },
            {
              title: "When",
              cell: (schedule) => (
                <>
                  {describeCron(schedule.cron)}
                  <Hint>
                    {schedule.cron} in {schedule.time_zone ?? "UTC"}
                  </Hint>
                </>
              ),
            },
            {
              title: "Next run",
              cell: (schedule) => (schedule.paused ? <Tag>Paused</Tag> : <Time at={schedule.next_run} />),
            },
            { title: "Owner", cell: (schedule) => schedule.user_name },
            {
              title: "",
              cell: (schedule) =>
                canChange(schedule) && (
                  <EditMenu
                    name={schedule.name}
                    onEdit={() => open(ScheduleDialog, { existing: schedule })}
                    onRemove={() => remove(schedule)}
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
