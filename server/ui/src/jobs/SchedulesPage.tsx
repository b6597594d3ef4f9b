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
import { Listing } from "../parts/PlainTable";
import { Empty, Failure, Tag } from "../parts/states";
import { Time } from "../parts/Time";
import { ScheduleDialog } from "./ScheduleDialog";
import { inWords, loadSchedules, type Schedule } from "./schedules";

export function SchedulesPage() {
  const { canEdit, canChange } = useRights();
  const flows = useFlows().data;
  const [open, dialog] = useDialog();
  const schedules = useQuery({ queryKey: ["schedules"], queryFn: loadSchedules, refetchInterval: 30_000 });
  const toggle = useAction(
    (own: Schedule) => api.PUT("/schedules/{id}", { ...byId(own.id), body: { ...own, paused: !own.paused } }),
    ["schedules"],
  );
  const remove = ({ id, name }: Schedule) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "The flow stays, and no longer runs by itself.",
      verb: "Remove",
      perform: () => api.DELETE("/schedules/{id}", byId(id)),
      stale: ["schedules"],
    });
  return (
    <Page
      title="Schedules"
      hint="Flows that run by themselves."
      actions={canEdit && <AddButton label="Add schedule" onClick={() => open(ScheduleDialog, {})} />}
    >
      <Failure error={toggle.error} />
      <div className="panel">
        <Listing
          label="Schedules"
          query={schedules}
          empty={
            <Empty
              icon={IconCalendarTime}
              title="No schedules yet"
              hint="Add one to refresh a copy each night, or at any time that cron can name."
            />
          }
          columns={[
            {
              title: "On",
              width: 70,
              cell: (own) => (
                <Switch
                  aria-label={`${own.name} is on`}
                  checked={!own.paused}
                  disabled={!canChange(own)}
                  onChange={() => toggle.mutate(own)}
                />
              ),
            },
            { title: "Name", cell: (own) => <Text fw={600}>{own.name}</Text> },
            {
              title: "Flow",
              cell: (own) => (
                <Anchor component={Link} to={`/flows/${own.flow_id}`}>
                  {flows?.find((flow) => flow.id === own.flow_id)?.name ?? own.flow_id}
                </Anchor>
              ),
            },
            {
              title: "When",
              cell: (own) => (
                <>
                  {inWords(own.cron)}
                  <Hint>
                    {own.cron} in {own.time_zone ?? "UTC"}
                  </Hint>
                </>
              ),
            },
            { title: "Next run", cell: (own) => (own.paused ? <Tag>Paused</Tag> : <Time at={own.next_run} />) },
            {
              title: "",
              cell: (own) =>
                canChange(own) && (
                  <EditMenu
                    name={own.name}
                    onEdit={() => open(ScheduleDialog, { old: own })}
                    onRemove={() => remove(own)}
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
