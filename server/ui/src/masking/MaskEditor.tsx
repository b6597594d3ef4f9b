import { Button, Loader, NativeSelect, Tabs, Text } from "@mantine/core";
import { IconMasksTheater, IconPlus } from "@tabler/icons-react";
import { useMemo, useState } from "react";
import { excludes, isPattern, tableOfColumn, tablesInFlow } from "../access/definition";
import { type Catalog, partsOf, sourcePlace, useCatalog, useTableDetails } from "../api/catalog";
import { accessOf, casesOf, type EditorProps, endOf, type Flow, recordOf } from "../flows/model";
import { compact, without } from "../parts/collections";
import { Workbench } from "../parts/dialogs";
import { unquoted } from "../parts/quotes";
import { Await, Empty, Tag } from "../parts/states";
import { Chooser } from "../parts/VirtualList";
import { BeforeAfter } from "./BeforeAfter";
import { NewRule } from "./NewRule";
import { RuleForm } from "./RuleForm";
import { SuggestionList } from "./SuggestionList";
import { rulesOf, type Suggestion, useSuggestions } from "./suggestions";

const UNLISTED = [
  { value: "check", label: "Other columns: stop if one looks personal" },
  { value: "fail", label: "Other columns: stop, as each needs a rule" },
  { value: "keep", label: "Other columns: copy them as they are" },
];

function Panes({ flow, catalog, change }: { flow: Flow; catalog: Catalog; change: (changes: Flow) => void }) {
  const place = sourcePlace(endOf(flow.source).url);
  const [rules, access] = [recordOf(flow.mask), accessOf(flow)];
  const names = Object.keys(rules);
  const [tab, setTab] = useState<string | null>(names.length ? "rules" : "suggestions");
  const [current, setCurrent] = useState(names[0]);
  const [shownTable, setShownTable] = useState<string>();
  const [isAdding, setAdding] = useState(false);
  const discovery = useSuggestions(place.id);
  const tables = useMemo(() => tablesInFlow(catalog, accessOf({ access: flow.access })), [catalog, flow.access]);
  const currentTable = tableOfColumn(catalog, current ?? "");
  const columns = useTableDetails(place, currentTable).data?.columns.map((column) => column.name) ?? [];

  const present = new Set(tables);
  const covering = [...(access.exclude ?? []), ...names.filter(isPattern)];
  const open = (discovery.data ?? []).filter(({ column }) => {
    const table = tableOfColumn(catalog, column);
    const bare = unquoted(partsOf(column).at(-1) ?? "", '"');
    return (
      table &&
      present.has(table) &&
      !(column in rules) &&
      !covering.some((line) => excludes(catalog, line, table, bare))
    );
  });
  const show = (name: string | undefined) => {
    setCurrent(name);
    setShownTable(undefined);
    setTab("rules");
  };
  const accept = (accepted: Suggestion[]) => {
    const excluded = accepted.filter((suggestion) => !suggestion.rule).map((suggestion) => suggestion.column);
    change({
      mask: { ...rules, ...rulesOf(accepted) },
      ...(excluded.length > 0 && { access: compact({ ...access, exclude: [...(access.exclude ?? []), ...excluded] }) }),
    });
    show(accepted.find((suggestion) => suggestion.rule)?.column ?? current);
  };
  const add = (name: string) => {
    change({ mask: { ...rules, [name]: rules[name] ?? "format_preserving" } });
    show(name);
    setAdding(false);
  };
  const remove = (name: string) => {
    change({ mask: without(rules, name) });
    show(names.find((other) => other !== name));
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
                <Tag tone={open.length ? "warn" : "plain"}>{open.length}</Tag>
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
            {() => <SuggestionList suggestions={open} onAccept={accept} />}
          </Await>
        </Tabs.Panel>
        <Tabs.Panel value="rules" className="fill column">
          {names.length === 0 ? (
            <Empty
              icon={IconMasksTheater}
              title="No rules yet"
              hint="Accept some suggestions, or add a rule of your own."
            />
          ) : (
            <Chooser
              label="rules"
              items={names}
              nameOf={String}
              current={current}
              onChoose={show}
              note={(name) => (
                <Tag>
                  {casesOf(rules[name])
                    .map((one) => one.policy)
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
        {tab === "rules" && current !== undefined && (
          <div className="panel column" style={{ maxHeight: "52%", flex: "none" }}>
            <div className="bar">
              <Text fw={650} className="fill clipped">
                {current}
              </Text>
              <Button size="compact-sm" variant="subtle" color="red" onClick={() => remove(current)}>
                Remove rule
              </Button>
            </div>
            <div className="scrolls" style={{ padding: 12 }}>
              <RuleForm
                key={current}
                rule={rules[current]}
                columns={columns}
                formats={Object.keys(recordOf(flow.formats))}
                takesConditions
                onChange={(rule) => change({ mask: { ...rules, [current]: rule } })}
              />
            </div>
          </div>
        )}
        <div className="panel column fill">
          <BeforeAfter
            table={shownTable ?? currentTable?.label}
            onTable={setShownTable}
            flow={tab === "rules" ? flow : { ...flow, mask: { ...rules, ...rulesOf(open) } }}
          />
        </div>
      </div>
      {isAdding && (
        <NewRule place={place} catalog={catalog} tables={tables} onAdd={add} onClose={() => setAdding(false)} />
      )}
    </div>
  );
}

export function MaskEditor({ flow, onApply, onClose }: EditorProps) {
  const source = endOf(flow.source).url;
  const [changes, setChanges] = useState<Flow>({ mask: recordOf(flow.mask) });
  const change = (more: Flow) => setChanges((old) => ({ ...old, ...more }));
  const edited = { ...flow, ...changes };
  const footer = (
    <>
      <NativeSelect
        aria-label="Columns with no rule"
        data={UNLISTED}
        value={edited.unlisted ?? "check"}
        onChange={(event) => change({ unlisted: event.target.value })}
      />
      <Button onClick={() => onApply(changes)}>Apply</Button>
    </>
  );
  return (
    <Workbench title={`Mask for ${source}`} footer={footer} onClose={onClose}>
      <Await query={useCatalog(sourcePlace(source))} label="Reading the tables">
        {(catalog) => <Panes flow={edited} catalog={catalog} change={change} />}
      </Await>
    </Workbench>
  );
}
