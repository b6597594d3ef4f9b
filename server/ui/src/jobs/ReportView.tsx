import { Button, Checkbox, Group, Stack, Text } from "@mantine/core";
import { IconDownload, IconReport } from "@tabler/icons-react";
import { useState } from "react";
import type { DeletionReceipt, ReplicaStatus, Report, TableComparison } from "../api/engine";
import { ApiError } from "../api/session";
import { ComparisonView } from "../explorer/ComparisonView";
import { ReceiptTable } from "../explorer/ReceiptTable";
import { SchemaChanges, schemaChangesOf } from "../flows/SchemaChanges";
import { LeakScanResult } from "../masking/LeakScanResult";
import { Search } from "../parts/controls";
import { download } from "../parts/download";
import { formatCount, formatDuration, formatNumber, matchesSearch } from "../parts/format";
import { Section, StatCards } from "../parts/Page";
import { PlainTable } from "../parts/PlainTable";
import { Await, EmptyState, Notice, Problems, Tag } from "../parts/states";
import { useKeptFields } from "../parts/useKeptState";
import { findingsOf } from "./findings";
import { isActive, type Run, useReport } from "./runs";

function Columns({ report }: { report: Report }) {
  const [allColumns] = useState(() =>
    report.tables.flatMap((table) =>
      table.columns.map((column) => ({ ...column, name: `${table.name}.${column.name}` })),
    ),
  );
  const { values, set, flag } = useKeptFields("columns", {
    searchText: "",
    showsCopied: allColumns.every((column) => column.treatment === "copied"),
  });
  const rows = allColumns.filter(
    (column) => (values.showsCopied || column.treatment !== "copied") && matchesSearch(column.name, values.searchText),
  );
  const filters = (
    <>
      <Checkbox size="xs" label="Show copied columns too" {...flag("showsCopied")} />
      <Search
        label="Search columns"
        size="xs"
        value={values.searchText}
        onChange={(searchText) => set({ searchText })}
      />
    </>
  );
  return (
    <Section title="What happened to each column" actions={filters}>
      <PlainTable
        label="Columns"
        rows={rows}
        columns={[
          { title: "Column", cell: (column) => column.name },
          { title: "Type", cell: (column) => column.type },
          {
            title: "Treatment",
            cell: ({ treatment }) => (
              <Tag tone={treatment === "masked" ? "good" : treatment === "copied" ? "neutral" : "info"}>
                {treatment}
              </Tag>
            ),
          },
          {
            title: "Rule",
            cell: ({ rule, follows }) => (
              <span className="mono">
                {rule}
                {follows && `, as ${follows}`}
              </span>
            ),
          },
          { title: "Invalid values", count: (column) => column.invalid },
        ]}
      />
    </Section>
  );
}

function CopyReport({ report }: { report: Report }) {
  const { verification, deletion, targets, key_fingerprint } = report;
  return (
    <>
      {verification && (
        <Notice tone={verification.passed ? "good" : "bad"}>
          <Text fw={600}>
            {verification.passed
              ? `Verified: ${formatCount(verification.tables.length, "table")} matched the flow's expected output.`
              : "The copy does not match the flow's expected output."}
          </Text>
          {verification.tables.flatMap(({ name, differences }) =>
            differences.map((line) => (
              <Text key={name + line}>
                {name}: {line}
              </Text>
            )),
          )}
          {verification.unchecked.map((line) => (
            <Text key={line}>Not checked: {line}</Text>
          ))}
        </Notice>
      )}
      {verification?.leak_scan && <LeakScanResult scan={verification.leak_scan} />}
      <Problems problems={findingsOf(report)} />
      <Section title="Source and targets">
        <Stack gap={4} p="sm" style={{ overflowWrap: "anywhere" }}>
          <Text>
            From <span className="mono">{report.source}</span>
          </Text>
          {targets.map(({ target, mode, committed }) => (
            <Group key={target} gap={8}>
              <Text>
                To <span className="mono">{target}</span>, in mode {mode}
              </Text>
              <Tag tone={committed ? "good" : "bad"}>{committed ? "Committed" : "Not committed"}</Tag>
            </Group>
          ))}
          <Text c="dimmed">
            Flow hash <span className="mono">{report.flow_hash}</span>.{" "}
            {key_fingerprint ? (
              <>
                Key fingerprint <span className="mono">{key_fingerprint}</span>.
              </>
            ) : (
              "Nothing was masked."
            )}
          </Text>
        </Stack>
      </Section>
      {schemaChangesOf(report).length > 0 && (
        <Section title="Schema changes">
          <SchemaChanges report={report} />
        </Section>
      )}
      <Columns report={report} />
      <Section title="Rows by table">
        <PlainTable
          label="Tables"
          rows={report.tables}
          columns={[
            { title: "Table", cell: (table) => table.name },
            { title: "Written to", cell: (table) => table.destination },
            { title: "Rows", count: (table) => table.rows },
            { title: "Inserted", count: (table) => table.inserted },
            { title: "Updated", count: (table) => table.updated },
            { title: "Skipped", count: (table) => table.skipped },
          ]}
        />
      </Section>
      {deletion && (
        <Section title="Deleted from the source">
          <ReceiptTable receipt={deletion} />
        </Section>
      )}
    </>
  );
}

function Contents({ task, report }: { task: string; report: unknown }) {
  if (task === "compare") return <ComparisonView tables={(report as { tables: TableComparison[] }).tables} />;
  if (task === "delete")
    return (
      <Section title={`Rows of ${(report as DeletionReceipt).source}`}>
        <ReceiptTable receipt={report as DeletionReceipt} />
      </Section>
    );
  if (task !== "replicate" && task !== "catch_up") return <CopyReport report={report as Report} />;
  const { loaded_rows, changes, lag_ms, position } = report as ReplicaStatus;
  return (
    <StatCards
      stats={[
        ["Rows loaded", formatNumber(loaded_rows)],
        ["Changes applied", formatNumber(changes)],
        ["Last lag", formatDuration(lag_ms)],
        ["Stopped at", position],
      ]}
    />
  );
}

export function ReportView({ run }: { run: Run }) {
  const report = useReport(isActive(run) ? undefined : run.submission_id);
  if (isActive(run) || (report.error instanceof ApiError && report.error.status === 404)) {
    const hint = isActive(run)
      ? "The report appears here when the run ends."
      : "The run ended without writing a report. See the log for details.";
    return (
      <div className="panel column fill">
        <EmptyState icon={IconReport} title="No report" hint={hint} />
      </div>
    );
  }
  return (
    <Await query={report}>
      {(loaded) => (
        <Stack className="fill scrolls" gap="sm">
          <Group justify="space-between">
            <Text c="dimmed">The report contains names and counts, but no data values.</Text>
            <Button
              size="xs"
              variant="default"
              leftSection={<IconDownload size={14} />}
              onClick={() => download(`${run.submission_id}.json`, JSON.stringify(loaded, null, 2))}
            >
              Download as JSON
            </Button>
          </Group>
          <Contents task={run.task} report={loaded} />
        </Stack>
      )}
    </Await>
  );
}
