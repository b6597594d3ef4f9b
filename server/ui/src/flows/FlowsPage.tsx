import { Anchor, Button, Group, Menu, Text } from "@mantine/core";
import { IconDatabase, IconFileImport, IconPlus, IconRoute } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { ALL_ITEMS, api, ensureAllDeleted, unwrapList } from "../api/client";
import { type ListedFlow, useConnections, useFlows, useRights } from "../api/queries";
import { RunDialog } from "../jobs/RunDialog";
import { ScheduleDialog } from "../jobs/ScheduleDialog";
import { StatusTag } from "../jobs/StatusTag";
import { RowActions, RowMenu, Search } from "../parts/controls";
import { Confirmation, useDialog } from "../parts/dialogs";
import { matchesSearch } from "../parts/format";
import { Hint } from "../parts/Hint";
import { Page } from "../parts/Page";
import { QueryTable } from "../parts/PlainTable";
import { EmptyState, Tag } from "../parts/states";
import { Time } from "../parts/Time";
import { useKeptState } from "../parts/useKeptState";
import { ImportDialog } from "./ImportDialog";

function NoFlows() {
  const { isAdmin, canEdit } = useRights();
  const connections = useConnections().data;
  if (isAdmin && connections?.length === 0) {
    return (
      <EmptyState
        icon={IconDatabase}
        title="Start with a connection"
        hint="A flow copies from one connection to another, and masks personal data on the way. Add the source and the target first."
      >
        <Button component={Link} to="/connections">
          Go to connections
        </Button>
      </EmptyState>
    );
  }
  return (
    <EmptyState
      icon={IconRoute}
      title="No flows yet"
      hint={
        canEdit
          ? "Choose “New flow” to say what to copy, what to mask and where it goes, or import one from Optim."
          : "Flows that others share appear here."
      }
    />
  );
}

function NameCell({ flow }: { flow: ListedFlow }) {
  return (
    <>
      <Group gap={8}>
        <Anchor component={Link} to={`/flows/${flow.id}`} fw={600}>
          {flow.name}
        </Anchor>
        {flow.shared && <Tag>Shared</Tag>}
      </Group>
      <Hint lineClamp={1}>{flow.description}</Hint>
    </>
  );
}

export function FlowsPage() {
  const { canEdit, canChange } = useRights();
  const [searchText, setSearchText] = useKeptState("search", "");
  const [open, dialog] = useDialog();
  const jobs = useQuery({
    queryKey: ["runs", "last"],
    queryFn: () => unwrapList(api.GET("/job/savedlist", { params: { query: ALL_ITEMS } })),
  });
  const remove = ({ id, name }: ListedFlow) =>
    open(Confirmation, {
      title: `Delete ${name}?`,
      text: "Its schedules are also deleted. Its past runs and the copies that it made are kept.",
      confirmLabel: "Delete",
      onConfirm: () => ensureAllDeleted(api.DELETE("/flow", { body: { ids: [id] } })),
      invalidates: ["flows", "schedules"],
    });
  const lastRun = ({ id }: ListedFlow) => {
    const job = jobs.data?.find((candidate) => candidate.id === id);
    if (!job?.last_run_status) return <Text c="dimmed">{jobs.data && "Never"}</Text>;
    return (
      <Group gap={8}>
        <StatusTag status={job.last_run_status} />
        <Anchor component={Link} to={`/jobs/${job.last_run_id}`}>
          <Time at={job.last_run_timestamp} />
        </Anchor>
      </Group>
    );
  };
  const rowActions = (flow: ListedFlow) =>
    canChange(flow) && (
      <RowActions>
        <Button size="xs" variant="default" onClick={() => open(RunDialog, { flowId: flow.id, name: flow.name })}>
          Run
        </Button>
        <RowMenu name={flow.name}>
          <Menu.Item onClick={() => open(ScheduleDialog, { flowId: flow.id })}>Schedule</Menu.Item>
          <Menu.Item color="red" onClick={() => remove(flow)}>
            Delete
          </Menu.Item>
        </RowMenu>
      </RowActions>
    );
  const actions = (
    <>
      <Search label="Search flows" value={searchText} onChange={setSearchText} />
      {canEdit && (
        <Button variant="default" leftSection={<IconFileImport size={16} />} onClick={() => open(ImportDialog, {})}>
          Import
        </Button>
      )}
      {canEdit && (
        <Button component={Link} to="/flows/new" leftSection={<IconPlus size={16} />}>
          New flow
        </Button>
      )}
    </>
  );
  return (
    <Page title="Flows" hint="Each flow makes a masked copy or subset of one source." actions={actions}>
      <div className="panel">
        <QueryTable
          label="Flows"
          query={useFlows()}
          filter={(flow) => matchesSearch(flow.name, searchText)}
          empty={<NoFlows />}
          columns={[
            { title: "Name", cell: (flow) => <NameCell flow={flow} /> },
            { title: "From", cell: (flow) => flow.source_connection_name ?? "–" },
            { title: "To", cell: (flow) => flow.target_connection_names.join(", ") || "–" },
            { title: "Last run", cell: lastRun },
            { title: "Owner", cell: (flow) => flow.user_name },
            { title: "", cell: rowActions },
          ]}
        />
      </div>
      {dialog}
    </Page>
  );
}
