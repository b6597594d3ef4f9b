import { Button, Loader, NativeSelect, Tabs } from "@mantine/core";
import { useState } from "react";
import { tableOfColumn, tablesInFlow } from "../access/definition";
import { type Catalog, connectionDataSource, useCatalog, useTableDetails } from "../api/catalog";
import { accessOf, type EditorProps, type Flow, type Rule, toEndpoint, toRecord } from "../flows/model";
import { isEqual, toggled, without } from "../parts/collections";
import { EditorDialog } from "../parts/dialogs";
import { formatCount } from "../parts/format";
import { Await, Tag } from "../parts/states";
import { BeforeAfter } from "./BeforeAfter";
import { NewRule } from "./NewRule";
import { RuleList } from "./RuleList";
import { RulePane } from "./RulePane";
import { SuggestionList } from "./SuggestionList";
import { changesToAccept, pendingSuggestions, useSuggestions } from "./suggestions";

const UNLISTED_CHOICES = [
  { value: "check", label: "Other columns: fail if one looks like personal data" },
  { value: "fail", label: "Other columns: fail, as every column needs a rule" },
  { value: "keep", label: "Other columns: copy them unchanged" },
];

export function MaskEditor({ flow: original, onApply, onClose }: EditorProps) {
  const dataSource = connectionDataSource(toEndpoint(original.source).url);
  const [changes, setChanges] = useState<Flow>({ mask: toRecord(original.mask) });
  const flow = { ...original, ...changes };
  const rules = toRecord(flow.mask);
  const names = Object.keys(rules);
  const [tab, setTab] = useState<string | null>(names.length ? "rules" : "suggestions");
  const [selectedRule, setSelectedRule] = useState(names[0]);
  const [shownTable, setShownTable] = useState<string>();
  const [declined, setDeclined] = useState<string[]>([]);
  const [isAdding, setAdding] = useState(false);
  const catalog = useCatalog(dataSource);
  const discovery = useSuggestions(dataSource.id);
  const currentTable = catalog.data && tableOfColumn(catalog.data, selectedRule ?? "");
  const columns = useTableDetails(dataSource, currentTable).data?.columns.map((column) => column.name) ?? [];

  const pending = catalog.data ? pendingSuggestions(discovery.data ?? [], flow, catalog.data) : [];
  const declinedColumns = new Set(declined);
  const ticked = tab === "suggestions" ? pending.filter(({ column }) => !declinedColumns.has(column)) : [];
  // The preview and Apply share these changes, so the preview shows exactly what Apply writes.
  const allChanges = { ...changes, ...changesToAccept(flow, ticked) };
  const doubtAbout = (name: string) =>
    discovery.data?.find(({ column, rule, isUnsure }) => isUnsure && column === name && isEqual(rule, rules[name]))
      ?.reason;

  const change = (update: Flow) => setChanges((old) => ({ ...old, ...update }));
  const setRule = (name: string, rule: Rule) => change({ mask: { ...rules, [name]: rule } });
  const selectRule = (name: string | undefined) => {
    setSelectedRule(name);
    setShownTable(undefined);
    setTab("rules");
  };
  const accept = () => {
    change(allChanges);
    selectRule(ticked.find((suggestion) => suggestion.rule)?.column ?? selectedRule);
  };
  const add = (name: string) => {
    setRule(name, rules[name] ?? "format_preserving");
    selectRule(name);
    setAdding(false);
  };
  const remove = (name: string) => {
    change({ mask: without(rules, name) });
    selectRule(names.find((other) => other !== name));
  };

  const lists = (
    <Tabs value={tab} onChange={setTab} className="panel column">
      <Tabs.List px={4}>
        <Tabs.Tab
          value="suggestions"
          rightSection={
            discovery.isPending ? (
              <Loader size={12} />
            ) : (
              <Tag tone={pending.length ? "warn" : "neutral"}>{pending.length}</Tag>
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
          {() => (
            <SuggestionList
              suggestions={pending}
              ticked={ticked}
              onToggle={(changed, isChecked) => setDeclined(toggled(declined, changed, !isChecked))}
              onAccept={accept}
            />
          )}
        </Await>
      </Tabs.Panel>
      <Tabs.Panel value="rules" className="fill column">
        <RuleList
          rules={rules}
          current={selectedRule}
          isUnsure={(name) => !!doubtAbout(name)}
          onChoose={selectRule}
          onAdd={() => setAdding(true)}
        />
      </Tabs.Panel>
    </Tabs>
  );
  const panes = (loaded: Catalog) => (
    <div
      className="split fill"
      style={{ "--first": tab === "rules" ? "380px" : "min(640px, 55%)" } as React.CSSProperties}
    >
      {lists}
      <div className="column" style={{ gap: 16 }}>
        {tab === "rules" && selectedRule !== undefined && (
          <RulePane
            key={selectedRule}
            name={selectedRule}
            rule={rules[selectedRule]}
            doubt={doubtAbout(selectedRule)}
            columns={columns}
            formats={Object.keys(toRecord(flow.formats))}
            onChange={(rule) => setRule(selectedRule, rule)}
            onRemove={() => remove(selectedRule)}
          />
        )}
        <div className="panel column fill">
          <BeforeAfter
            flow={{ ...flow, ...allChanges }}
            table={shownTable ?? currentTable?.label}
            onTable={setShownTable}
          />
        </div>
      </div>
      {isAdding && (
        <NewRule
          dataSource={dataSource}
          catalog={loaded}
          tables={tablesInFlow(loaded, accessOf(flow))}
          onAdd={add}
          onClose={() => setAdding(false)}
        />
      )}
    </div>
  );
  const footer = (
    <>
      <NativeSelect
        aria-label="Columns with no rule"
        data={UNLISTED_CHOICES}
        value={flow.unlisted ?? "check"}
        onChange={(event) => change({ unlisted: event.target.value })}
      />
      <Button onClick={() => onApply(allChanges)}>
        {ticked.length ? `Apply with ${formatCount(ticked.length, "suggestion")}` : "Apply"}
      </Button>
    </>
  );
  return (
    <EditorDialog title={`Mask for ${dataSource.id}`} footer={footer} onClose={onClose}>
      <Await query={catalog} label="Reading the tables">
        {panes}
      </Await>
    </EditorDialog>
  );
}
