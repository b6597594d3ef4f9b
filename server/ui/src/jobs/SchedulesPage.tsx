import { Anchor, Button, Menu, Switch, Text } from "@mantine/core";
import { IconCalendarTime, IconPlus } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { Link } from "react-router";
import { api, byId, useAction } from "../api/client";
import { useFlows, useRights } from "../api/queries";
import { useConfirmation } from "../parts/dialogs";
import { Page } from "../parts/Page";
import { PlainTable, RowMenu } from "../parts/PlainTable";
import { Await, Empty, Failure, Tag } from "../parts/states";
import { Time } from "../parts/Time";
import { ScheduleDialog } from "./ScheduleDialog";
import { inWords, loadSchedules, type Schedule } from "./schedules";

export function SchedulesPage() {
  const { canEdit, canChange } = useRights();
  const flows = useFlows().data;
  const [edited, setEdited] = useState<{ old?: Schedule }>();
  const [ask, confirmation] = useConfirmation();
  const schedules = useQuery({ queryKey: ["schedules"], queryFn: loadSchedules, refetchInterval: 30_000 });
  const toggle = useAction(
    (own: Schedule) => api.PUT("/schedules/{id}", { ...byId(own.id), body: { ...own, paused: !own.paused } }),
    ["schedules"],
  );
  const remove = ({ id, name }: Schedule) =>
    ask({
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
      actions={
        canEdit && (
          <Button leftSection={<IconPlus size={16} />} onClick={() => setEdited({})}>
            Add schedule
          </Button>
        )
      }
    >
      <Failure error={toggle.error} />
      <div className="panel">
        <Await query={schedules}>
          {(rows) =>
            rows.length === 0 ? (
              <Empty
                icon={IconCalendarTime}
                title="No schedules yet"
                hint="Add one to refresh a copy each night, or at any time that cron can name."
              />
            ) : (
              <PlainTable
                label="Schedules"
                rows={rows}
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
                        <Text size="xs" c="dimmed">
                          {own.cron} in {own.time_zone ?? "UTC"}
                        </Text>
                      </>
                    ),
                  },
                  { title: "Next run", cell: (own) => (own.paused ? <Tag>Paused</Tag> : <Time at={own.next_run} />) },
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
      {edited && <ScheduleDialog old={edited.old} onClose={() => setEdited(undefined)} />}
      {confirmation}
    </Page>
  );
}
