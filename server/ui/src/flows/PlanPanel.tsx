// The builder's panel that shows what the flow would do: its findings, tables, masked rows and schema changes.

import { Button, Loader, Stack, Tabs } from "@mantine/core";
import { IconCircleCheck, IconListCheck, IconTableOptions } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import { TableGraph } from "../access/TableGraph";
import { BeforeAfter } from "../masking/BeforeAfter";
import { formatCount, formatTime } from "../parts/format";
import { EmptyState, ErrorNotice, Loading, Problems, Tag } from "../parts/states";
import type { Flow } from "./model";
import type { Finding } from "./nodes";
import { usePlan } from "./plan";
import { SchemaChanges, schemaChangesOf } from "./SchemaChanges";

const MAX_FINDINGS = 200;

interface Props {
  flow: Flow;
  text: string;
  plan: ReturnType<typeof usePlan>;
  findings: Finding[];
  /** Replaces the content of every tab while the flow is read-only or has no source or target. */
  placeholder: ReactNode;
  onShow: (finding: Finding) => void;
}

/** The source and the target can change without the flow's text changing. */
function CheckAgain({ plan }: Pick<Props, "plan">) {
  return (
    <div>
      <Button size="xs" variant="default" disabled={plan.isOutdated} onClick={() => void plan.refetch()}>
        Check again
      </Button>
    </div>
  );
}

function NoPlan({ plan }: Pick<Props, "plan">) {
  if (plan.isOutdated) return <Loading />;
  return (
    <EmptyState
      icon={IconListCheck}
      title="No plan yet"
      hint="The plan appears here once the flow has a source, a target and no errors."
    />
  );
}

function Findings({ plan, findings, onShow }: Props) {
  if (plan.error)
    return (
      <Stack p="sm">
        <ErrorNotice error={plan.error} />
        <CheckAgain plan={plan} />
      </Stack>
    );
  if (findings.length === 0) {
    return plan.data?.report && !plan.isOutdated ? (
      <EmptyState
        icon={IconCircleCheck}
        title="Ready to run"
        hint={`The source and the target were checked on ${formatTime(plan.checkedAt)}, and ${formatCount(plan.data.report.tables.length, "table")} can be copied.`}
      >
        <CheckAgain plan={plan} />
      </EmptyState>
    ) : (
      <Loading label="Checking the flow" />
    );
  }
  return (
    <Stack p="sm" className="scrolls" tabIndex={0} role="group" aria-label="Findings">
      <Problems problems={findings} maxShown={MAX_FINDINGS} onShow={onShow} />
      <CheckAgain plan={plan} />
    </Stack>
  );
}

function Tables({ text, plan }: Props) {
  // Counting reads keys from the source, so it runs only on request and not after each edit.
  const [countedText, setCountedText] = useState<string>();
  const isCountRequested = countedText === text;
  const countedPlan = usePlan(text, { counts: true, source_only: true, enabled: isCountRequested });
  const hasCounts = isCountRequested && !countedPlan.isOutdated;
  const { graph, report } = (hasCounts && countedPlan.data?.graph ? countedPlan.data : plan.data) ?? {};
  if (!graph || !report) return <NoPlan plan={plan} />;
  return (
    <>
      {hasCounts && <ErrorNotice error={countedPlan.error} />}
      <TableGraph
        graph={graph}
        report={report}
        action={
          !report.counts &&
          report.is_subset && (
            <Button size="xs" loading={isCountRequested && countedPlan.isOutdated} onClick={() => setCountedText(text)}>
              Count rows
            </Button>
          )
        }
      />
    </>
  );
}

function Changes({ flow, plan }: Props) {
  const report = plan.data?.report;
  if (!report) return <NoPlan plan={plan} />;
  if (schemaChangesOf(report).length > 0)
    return (
      <div className="fill scrolls" tabIndex={0} role="group" aria-label="Schema changes">
        <SchemaChanges report={report} />
      </div>
    );
  return "replicate" in flow ? (
    <EmptyState
      icon={IconTableOptions}
      title="Not planned for a replica"
      hint="Its log lists each schema change as it is made."
    />
  ) : (
    <EmptyState
      icon={IconTableOptions}
      title="No schema changes"
      hint="When the source's schema has changed since the last run, this lists what the next run will add, rebuild or drop."
    />
  );
}

export function PlanPanel(props: Props) {
  const { flow, plan, findings, placeholder } = props;
  const [table, setTable] = useState<string>();
  const changeCount = placeholder ? 0 : schemaChangesOf(plan.data?.report).length;
  const hasErrors = findings.some((finding) => finding.is_error);
  return (
    <Tabs defaultValue="findings" className="panel column">
      <Tabs.List px={4}>
        <Tabs.Tab
          value="findings"
          rightSection={
            plan.isOutdated && !placeholder ? (
              <Loader size={12} />
            ) : (
              findings.length > 0 && <Tag tone={hasErrors ? "bad" : "warn"}>{findings.length}</Tag>
            )
          }
        >
          Findings
        </Tabs.Tab>
        <Tabs.Tab value="tables">Tables</Tabs.Tab>
        <Tabs.Tab value="preview">Before and after</Tabs.Tab>
        <Tabs.Tab value="changes" rightSection={changeCount > 0 && <Tag tone="warn">{changeCount}</Tag>}>
          Schema changes
        </Tabs.Tab>
      </Tabs.List>
      <Tabs.Panel value="findings" className="fill column">
        {placeholder || <Findings {...props} />}
      </Tabs.Panel>
      <Tabs.Panel value="tables" className="fill column">
        {placeholder || <Tables {...props} />}
      </Tabs.Panel>
      <Tabs.Panel value="preview" className="fill column">
        {placeholder || <BeforeAfter flow={flow} table={table} onTable={setTable} />}
      </Tabs.Panel>
      <Tabs.Panel value="changes" className="fill column">
        {placeholder || <Changes {...props} />}
      </Tabs.Panel>
    </Tabs>
  );
}
