import { Box, Loader, Select, Table, Text } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { IconEyeOff, IconTable } from "@tabler/icons-react";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { tableOfColumn, tablesInFlow } from "../access/definition";
import { type Catalog, connectionDataSource, useCatalog } from "../api/catalog";
import { api, type Schemas, unwrapList } from "../api/client";
import { useRights } from "../api/queries";
import { accessOf, type Flow, toEndpoint, toRecord } from "../flows/model";
import { TYPING_PAUSE_MS } from "../flows/plan";
import { useSettingsVersion } from "../flows/useSettingsVersion";
import { CellValue } from "../parts/CellValue";
import { Hint } from "../parts/Hint";
import { Await, EmptyState, Notice } from "../parts/states";

const PREVIEW_ROWS = 12;

interface Props {
  flow: Flow;
  table: string | undefined;
  onTable: (label: string) => void;
}

function Changes({ columns }: { columns: Schemas["ColumnChange"][] }) {
  const masked = columns.filter((column) => column.rule);
  const orderedColumns = [...masked, ...columns.filter((column) => !column.rule)];
  if (!columns[0]?.before.length)
    return (
      <EmptyState icon={IconTable} title="No rows" hint="The flow copies no rows from this table. Pick another." />
    );
  const cell = { style: { maxWidth: 320 }, className: "clipped" };
  return (
    <div className="fill scrolls" tabIndex={0} role="group" aria-label="Rows before and after">
      <Table className="plain-table" withColumnBorders stickyHeader verticalSpacing={4}>
        <Table.Thead>
          <Table.Tr>
            {orderedColumns.map(({ name, rule }) => (
              <Table.Th key={name} {...cell}>
                <Text inherit c="var(--mantine-color-text)">
                  {name}
                </Text>
                <Text inherit fw={400} truncate>
                  {rule ?? "copied unchanged"}
                </Text>
              </Table.Th>
            ))}
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          {columns[0].before.map((_, row) => (
            <Table.Tr key={row}>
              {orderedColumns.map(({ name, rule, before, after }) => (
                <Table.Td key={name} {...cell}>
                  {rule ? (
                    <>
                      <Text c="dimmed" truncate>
                        <CellValue value={before[row]} />
                      </Text>
                      <Text c="var(--accent)" fw={600} truncate>
                        → <CellValue value={after[row]} />
                      </Text>
                    </>
                  ) : (
                    <CellValue value={after[row]} />
                  )}
                </Table.Td>
              ))}
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
    </div>
  );
}

function Preview({ flow, table, onTable, catalog }: Props & { catalog: Catalog }) {
  const labels = tablesInFlow(catalog, accessOf(flow)).map((included) => included.label);
  const firstMasked = tableOfColumn(catalog, Object.keys(toRecord(flow.mask))[0] ?? "")?.label;
  const previewTable = [table, firstMasked].find((label) => label && labels.includes(label)) ?? labels[0] ?? "";
  // `unlisted: "keep"` stops columns that have no rule yet from failing the preview.
  const { source, access, formats, mask } = flow;
  const currentText = JSON.stringify({ source, access, formats, mask: toRecord(mask), unlisted: "keep" });
  const [text] = useDebouncedValue(currentText, TYPING_PAUSE_MS);
  const settingsVersion = useSettingsVersion();
  const { canUseKey } = useRights();
  const preview = useQuery({
    queryKey: ["preview", text, previewTable, settingsVersion],
    queryFn: ({ signal }) =>
      unwrapList(api.POST("/flow/preview", { body: { text, tables: [previewTable], rows: PREVIEW_ROWS }, signal })),
    placeholderData: keepPreviousData,
    enabled: !!settingsVersion,
    gcTime: 0,
  });
  return (
    <>
      <div className="bar">
        <Select
          aria-label="Table to preview"
          size="xs"
          w={220}
          searchable
          limit={100}
          allowDeselect={false}
          data={labels}
          value={previewTable}
          onChange={(label) => label && onTable(label)}
        />
        <Hint className="fill">Real values, before and after masking.</Hint>
        {(preview.isFetching || text !== currentText) && <Loader size={14} />}
      </div>
      {!canUseKey && (
        <Box p="xs">
          <Notice tone="info">
            A run writes different values. These are masked with a throwaway key, because you lack the “Preview with the
            server's key” right.
          </Notice>
        </Box>
      )}
      <Await query={preview} label="Masking sample rows">
        {([first]) => <Changes columns={first?.columns ?? []} />}
      </Await>
    </>
  );
}

export function BeforeAfter(props: Props) {
  const catalog = useCatalog(connectionDataSource(toEndpoint(props.flow.source).url));
  if (!useRights().canReadRows)
    return (
      <EmptyState
        icon={IconEyeOff}
        title="You may not see real values"
        hint="The preview requires the “See real values” right. Ask an admin for it."
      />
    );
  return <Await query={catalog}>{(loaded) => <Preview {...props} catalog={loaded} />}</Await>;
}
