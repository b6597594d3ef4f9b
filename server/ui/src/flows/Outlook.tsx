// What the flow would do: its findings, its tables, and rows before and after.

import { Button, Loader, Stack, Tabs } from "@mantine/core";
import { IconCircleCheck, IconListCheck } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import { TableGraph } from "../access/TableGraph";
import { BeforeAfter } from "../masking/BeforeAfter";
import { Empty, Failure, Problems, Tag, Waiting } from "../parts/states";
import { counted } from "../parts/words";
import type { Flow } from "./model";
import type { Finding } from "./nodes";
import { usePlan } from "./plan";

const MOST_FINDINGS = 200;

interface Props {
  flow: Flow;
  text: string;
  plan: ReturnType<typeof usePlan>;
  findings: Finding[];
  /** Shown in place of the findings while the flow lacks an end. */
  guide: ReactNode;
  onShow: (finding: Finding) => void;
}

function Findings({ plan, findings, onShow }: Props) {
  if (plan.error)
    return (
      <Stack p="sm">
        <Failure error={plan.error} />
      </Stack>
    );
  if (findings.length === 0) {
    return plan.data?.report ? (
      <Empty
        icon={IconCircleCheck}
        title="Ready to run"
        hint={`The source and the target were checked, and nothing stands in the way of copying ${counted(plan.data.report.tables.length, "table")}.`}
      />
    ) : (
      <Waiting label="Checking the flow" />
    );
  }
  return (
    <Stack p="sm" className="scrolls" tabIndex={0} role="group" aria-label="Findings">
      <Problems of={findings} most={MOST_FINDINGS} onShow={onShow} />
    </Stack>
  );
}

function Tables({ text, plan }: Props) {
  // Counting reads keys from the source, so an edit does not repeat it.
  const [countedText, setCountedText] = useState<string>();
  const isWanted = countedText === text;
  const exact = usePlan(text, { counts: true, source_only: true, enabled: isWanted });
  const hasCounts = isWanted && !exact.isBehind;
  const { graph, report } = (hasCounts && exact.data?.graph ? exact.data : plan.data) ?? {};
  if (!graph || !report) {
    return plan.isBehind ? (
      <Waiting />
    ) : (
      <Empty
        icon={IconListCheck}
        title="No plan yet"
        hint="The tables appear here once the flow has a source, a target and no errors."
      />
    );
  }
  return (
    <>
      {hasCounts && <Failure error={exact.error} />}
      <TableGraph
        graph={graph}
        report={report}
        action={
          !report.counts &&
          report.is_subset && (
            <Button size="xs" loading={isWanted && exact.isBehind} onClick={() => setCountedText(text)}>
              Count rows
            </Button>
          )
        }
      />
    </>
  );
}

export function Outlook(props: Props) {
  const { flow, plan, findings, guide } = props;
  const [table, setTable] = useState<string>();
  const hasErrors = findings.some((finding) => finding.is_error);
  return (
    <Tabs defaultValue="findings" className="panel column">
      <Tabs.List px={4}>
        <Tabs.Tab
          value="findings"
          rightSection={
            plan.isBehind && !guide ? (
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
      </Tabs.List>
      <Tabs.Panel value="findings" className="fill column">
        {guide || <Findings {...props} />}
      </Tabs.Panel>
      <Tabs.Panel value="tables" className="fill column">
        {guide || <Tables {...props} />}
      </Tabs.Panel>
      <Tabs.Panel value="preview" className="fill column">
        {guide || <BeforeAfter flow={flow} table={table} onTable={setTable} />}
      </Tabs.Panel>
    </Tabs>
  );
}
