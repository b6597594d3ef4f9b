import { Button, Loader, NativeSelect, Tabs, Text } from "@mantine/core";
import { IconMasksTheater, IconPlus } from "@tabler/icons-react";
import { useMemo, useState } from "react";
import { excludes, isPattern, tableOfColumn, tablesInFlow } from "../access/definition";
import { type Catalog, connectionDataSource, splitName, useCatalog, useTableDetails } from "../api/catalog";
import { accessOf, casesOf, type EditorProps, type Flow, toEndpoint, toRecord } from "../flows/model";
import { compact, without } from "../parts/collections";
import { EditorDialog } from "../parts/dialogs";
import { unquoted } from "../parts/quotes";
import { Await, EmptyState, Tag } from "../parts/states";
import { SelectList } from "../parts/VirtualList";
import { BeforeAfter } from "./BeforeAfter";
import { NewRule } from "./NewRule";
import { RuleForm } from "./RuleForm";
import { SuggestionList } from "./SuggestionList";
import { rulesOf, type Suggestion, useSuggestions } from "./suggestions";

const UNLISTED_CHOICES = [
  { value: "check", label: "Other columns: fail if one looks like personal data" },
  { value: "fail", label: "Other columns: fail, as every column needs a rule" },
  { value: "keep", label: "Other columns: copy them unchanged" },
];

function Panes({ flow, catalog, change }: { flow: Flow; catalog: Catalog; change: (changes: Flow) => void }) {
  const dataSource = connectionDataSource(toEndpoint(flow.source).url);
  const rules = toRecord(flow.mask);
  const access = accessOf(flow);
  const names = Object.keys(rules);
  const [tab, setTab] = useState<string | null>(names.length ? "rules" : "suggestions");
  const [selectedRule, setSelectedRule] = useState(names[0]);
  const [shownTable, setShownTable] = useState<string>();
  const [isAdding, setAdding] = useState(false);
  const discovery = useSuggestions(dataSource.id);
  const tables = useMemo(() => tablesInFlow(catalog, accessOf({ access: flow.access })), [catalog, flow.access]);
  const currentTable = tableOfColumn(catalog, selectedRule ?? "");
  const columns = useTableDetails(dataSource, currentTable).data?.columns.map((column) => column.name) ?? [];

  const includedTables = new Set(tables);
  const coveringPatterns = [...(access.exclude ?? []), ...names.filter(isPattern)];
  const pendingSuggestions = (discovery.data ?? []).filter(({ column }) => {
    const table = tableOfColumn(catalog, column);
    const columnName = unquoted(splitName(column).at(-1) ?? "", '"');
    return (
      table &&
      includedTables.has(table) &&
      !(column in rules) &&
      !coveringPatterns.some((pattern) => excludes(catalog, pattern, table, columnName))
    );
  });
  const selectRule = (name: string | undefined) => {
    setSelectedRule(name);
    setShownTable(undefined);
    setTab("rules");
  };
  const accept = (accepted: Suggestion[]) => {
    const excluded = accepted.filter((suggestion) => !suggestion.rule).map((suggestion) => suggestion.column);
    change({
      mask: { ...rules, ...rulesOf(accepted) },
      ...(excluded.length > 0 && { access: compact({ ...access, exclude: [...(access.exclude ?? []), ...excluded] }) }),
    });
    selectRule(accepted.find((suggestion) => suggestion.rule)?.column ?? selectedRule);
  };
  const add = (name: string) => {
    change({ mask: { ...rules, [name]: rules[name] ?? "format_preserving" } });
    selectRule(name);
    setAdding(false);
  };
  const remove = (name: string) => {
    change({ mask: without(rules, name) });
    selectRule(names.find((other) => other !== name));
  };

  return (
    <div className="split fill" style={{ "--first": tab === "rules" ? "380px" : "640px" } as React.CSSProperties}>
      <Tabs value={tab} onChange={setTab} className="panel column">
        <Tabs.List px={4}>
          <Tabs.Tab
            value="suggestions"
            rightSection={
              discovery.isPending ? (
                <Loader size={12} />
              ) : (
                <Tag tone={pendingSuggestions.length ? "warn" : "neutral"}>{pendingSuggestions.length}</Tag>
              )
            }
          >
            Suggestions
          </Tabs.Tab>
          <Tabs.Tab value="rules" rightSection={<Tag>{names.length}</Tag>}>
            Rules
          </Tabs.Tab>
        </Tabs.List>
        <Tabs.Panel value="suggestions" className="fill column">
          <Await query={discovery} label="Looking for personal data">
            {() => <SuggestionList suggestions={pendingSuggestions} onAccept={accept} />}
          </Await>
        </Tabs.Panel>
        <Tabs.Panel value="rules" className="fill column">
          {names.length === 0 ? (
            <EmptyState
              icon={IconMasksTheater}
              title="No rules yet"
              hint="Accept some suggestions, or add a rule of your own."
            />
          ) : (
            <SelectList
              label="rules"
              items={names}
              nameOf={String}
              current={selectedRule}
              onChoose={selectRule}
              note={(name) => (
                <Tag>
                  {casesOf(rules[name])
                    .map((ruleCase) => ruleCase.policy)
                    .join(", ")}
                </Tag>
              )}
            />
          )}
          <Button
            m="xs"
            variant="default"
            flex="none"
            leftSection={<IconPlus size={16} />}
            onClick={() => setAdding(true)}
          >
            Add rule
          </Button>
        </Tabs.Panel>
      </Tabs>
      <div className="column" style={{ gap: 16 }}>
        {tab === "rules" && selectedRule !== undefined && (
          <div className="panel column" style={{ maxHeight: "52%", flex: "none" }}>
            <div className="bar">
              <Text fw={650} className="fill clipped">
                {selectedRule}
              </Text>
              <Button size="compact-sm" variant="subtle" color="red" onClick={() => remove(selectedRule)}>
                Remove rule
              </Button>
            </div>
            <div className="scrolls" style={{ padding: 12 }}>
              <RuleForm
                key={selectedRule}
                rule={rules[selectedRule]}
                columns={columns}
                formats={Object.keys(toRecord(flow.formats))}
                allowsConditions
                onChange={(rule) => change({ mask: { ...rules, [selectedRule]: rule } })}
              />
            </div>
          </div>
        )}
        <div className="panel column fill">
          <BeforeAfter
            table={shownTable ?? currentTable?.label}
            onTable={setShownTable}
            flow={tab === "rules" ? flow : { ...flow, mask: { ...rules, ...rulesOf(pendingSuggestions) } }}
          />
        </div>
      </div>
      {isAdding && (
        <NewRule
          dataSource={dataSource}
          catalog={catalog}
          tables={tables}
          onAdd={add}
          onClose={() => setAdding(false)}
        />
      )}
    </div>
  );
}

export function MaskEditor({ flow, onApply, onClose }: EditorProps) {
  const source = toEndpoint(flow.source).url;
  const [changes, setChanges] = useState<Flow>({ mask: toRecord(flow.mask) });
  const change = (update: Flow) => setChanges((old) => ({ ...old, ...update }));
  const edited = { ...flow, ...changes };
  const footer = (
    <>
      <NativeSelect
        aria-label="Columns with no rule"
        data={UNLISTED_CHOICES}
        value={edited.unlisted ?? "check"}
        onChange={(event) => change({ unlisted: event.target.value })}
      />
      <Button onClick={() => onApply(changes)}>Apply</Button>
    </>
  );
  return (
    <EditorDialog title={`Mask for ${source}`} footer={footer} onClose={onClose}>
      <Await query={useCatalog(connectionDataSource(source))} label="Reading the tables">
        {(catalog) => <Panes flow={edited} catalog={catalog} change={change} />}
      </Await>
    </EditorDialog>
  );
}
