import { Button, Group, SimpleGrid, Text } from "@mantine/core";
import { useMemo } from "react";
import type { Table } from "../api/catalog";
import { toggled } from "../parts/collections";
import { Hint } from "../parts/Hint";
import { ErrorNotice, Problems, Tag } from "../parts/states";
import { Checklist } from "../parts/VirtualList";
import { baseTables, changesToInclude, keyOf, resolveTables, type StepProps, tablesInFlow } from "./definition";
import { useSourceGraph } from "./useSourceGraph";

export function TablesStep(props: StepProps) {
  const { catalog, access, change } = props;
  const baseKeys = new Set(baseTables(catalog, access).map(keyOf));
  const references = resolveTables(catalog, access.reference).map(keyOf);
  const referenceKeys = new Set(references);
  const included = tablesInFlow(catalog, access).map(keyOf);
  const includedKeys = new Set(included);
  const views = [...baseKeys, ...references].filter((key) => catalog.find(key)?.is_view);
  const plan = useSourceGraph(props, { tables: ["*", ...views], skip: access.skip });
  const graph = plan.data?.graph;

  const related = useMemo(
    () =>
      new Set(
        graph?.tables
          .filter((table) => !table.labels.includes("empty"))
          .map((table) => catalog.find(table.name)?.key ?? ""),
      ),
    [graph, catalog],
  );
  const setTables = (keys: string[]) => {
    const nonViewKeys = catalog.tables.filter((table) => !table.is_view).map(keyOf);
    const chosen = new Set([...baseKeys, ...references, ...keys]);
    const isAll = chosen.size === nonViewKeys.length && nonViewKeys.every((key) => chosen.has(key));
    // An empty `tables` list would be dropped, and a flow without one copies all tables.
    if (chosen.size === 0) return change({ tables: undefined, skip: ["*"] });
    change({ tables: isAll ? undefined : [...chosen], skip: undefined });
  };
  const toggleReference = (keys: string[], isChecked: boolean) =>
    change({
      reference: toggled(references, keys, isChecked),
      ...(isChecked && changesToInclude(catalog, access, keys)),
    });
  const note = ({ key, is_view }: Table) => {
    if (baseKeys.has(key)) return <Tag tone="good">Base</Tag>;
    if (referenceKeys.has(key)) return <Tag tone="warn">Reference</Tag>;
    if (is_view) return <Tag>View</Tag>;
    return (
      baseKeys.size > 0 &&
      graph &&
      (related.has(key) ? (
        <Tag tone="info">Related</Tag>
      ) : (
        <Tag>{includedKeys.has(key) ? "Unrelated: stays empty" : "Unrelated"}</Tag>
      ))
    );
  };
  const items = catalog.tables.toSorted((a, b) => Number(a.is_view) - Number(b.is_view));

  return (
    <>
      <ErrorNotice error={plan.error} />
      <Problems problems={plan.data?.findings.filter((finding) => finding.is_error).slice(0, 1) ?? []} />
      <SimpleGrid cols={{ base: 1, sm: 2 }} className="fill scrolls" style={{ gridAutoRows: "minmax(320px, 1fr)" }}>
        <div className="panel column">
          <Group p="sm" pb={4} wrap="nowrap" justify="space-between" align="start">
            <div>
              <Text fw={650}>Tables to copy</Text>
              <Hint>
                {baseKeys.size
                  ? "Only the rows that are related to the base rows are copied."
                  : "With no base table, each table is copied in full."}
              </Hint>
            </div>
            {baseKeys.size > 0 && (
              <Button
                size="xs"
                variant="default"
                flex="none"
                loading={plan.isOutdated}
                disabled={!graph}
                onClick={() => setTables([...related])}
              >
                Only related tables
              </Button>
            )}
          </Group>
          <Checklist
            label="tables to copy"
            items={items}
            nameOf={keyOf}
            note={note}
            checked={included}
            isLocked={({ key }) => baseKeys.has(key) || referenceKeys.has(key)}
            onToggle={(keys, isChecked) => setTables(toggled(included, keys, isChecked))}
          />
        </div>
        <div className="panel column">
          <div style={{ padding: "12px 12px 4px" }}>
            <Text fw={650}>Reference tables</Text>
            <Hint>These are copied in full, even if unrelated. Examples are countries, currencies and settings.</Hint>
          </div>
          <Checklist
            label="reference tables"
            items={items.filter(({ key }) => !baseKeys.has(key))}
            nameOf={keyOf}
            note={(table) => table.is_view && <Tag>View</Tag>}
            checked={references}
            onToggle={toggleReference}
          />
        </div>
      </SimpleGrid>
    </>
  );
}
