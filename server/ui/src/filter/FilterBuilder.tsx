import { Button, CloseButton, Group, NativeSelect, Stack, TagsInput, TextInput } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import type { Column } from "../api/catalog";
import { Hint } from "../parts/Hint";
import {
  type Clause,
  type Conditions,
  EQUALS,
  isComplete,
  isNumeral,
  kindOf,
  OPERATORS,
  type ValueKind,
} from "./conditions";

const INPUT_TYPES = { date: "date", time: "time", timestamp: "datetime-local", number: "text", text: "text" };

function ValueInput({
  label,
  kind,
  value = "",
  onChange,
}: {
  label: string;
  kind: ValueKind;
  value?: string;
  onChange: (value: string) => void;
}) {
  const common = { "aria-label": label, size: "xs", className: "fill" };
  if (kind === "boolean") {
    return (
      <NativeSelect
        {...common}
        data={["", "true", "false"]}
        value={value}
        onChange={(event) => onChange(event.target.value)}
      />
    );
  }
  // Browsers leave out seconds that are zero, and put a T where SQL has a space.
  const asSql = (text: string) =>
    kind === "timestamp" || kind === "time" ? text.replace("T", " ").replace(/(^| )\d\d:\d\d$/, "$&:00") : text;
  return (
    <TextInput
      {...common}
      type={INPUT_TYPES[kind]}
      step={1}
      miw={kind === "timestamp" ? 205 : 110}
      placeholder={kind === "number" ? "Number" : "Value"}
      // Numbers are kept as text, so that no precision is lost.
      inputMode={kind === "number" ? "decimal" : undefined}
      error={kind === "number" && value !== "" && !isNumeral(value) && "Not a number"}
      value={kind === "timestamp" ? value.replace(" ", "T") : value}
      onChange={(event) => onChange(asSql(event.target.value))}
    />
  );
}

function ClauseRow({
  clause,
  columns,
  onChange,
}: {
  clause: Clause;
  columns: Column[];
  onChange: (clause: Clause) => void;
}) {
  const { operator, values } = clause;
  const kindOfColumn = (name: string) => kindOf(columns.find((column) => column.name === name));
  const kind = kindOfColumn(clause.column);
  const operators = OPERATORS.filter(
    (candidate) => kind === "text" || candidate.name === operator.name || !candidate.sql.endsWith("LIKE"),
  );
  const setColumn = (column: string) =>
    onChange(kindOfColumn(column) === kind ? { ...clause, column } : { column, operator: EQUALS, values: [] });
  const setOperator = (name: string) => {
    const next = operators.find((candidate) => candidate.name === name) ?? EQUALS;
    onChange({
      ...clause,
      operator: next,
      values: values.filter(Boolean).slice(0, { none: 0, one: 1, two: 2, many: Infinity }[next.arity]),
    });
  };
  const [first = "", second = ""] = values;
  return (
    <>
      <NativeSelect
        aria-label="Column"
        size="xs"
        w={170}
        data={columns.map((column) => column.name)}
        value={clause.column}
        onChange={(event) => setColumn(event.target.value)}
      />
      <NativeSelect
        aria-label="Operator"
        size="xs"
        w={140}
        data={operators.map((choice) => choice.name)}
        value={operator.name}
        onChange={(event) => setOperator(event.target.value)}
      />
      {operator.arity === "none" && <div className="fill" />}
      {operator.arity === "one" && (
        <ValueInput
          label="Value"
          kind={kind}
          value={first}
          onChange={(value) => onChange({ ...clause, values: [value] })}
        />
      )}
      {operator.arity === "two" && (
        <>
          <ValueInput
            label="From"
            kind={kind}
            value={first}
            onChange={(value) => onChange({ ...clause, values: [value, second] })}
          />
          <ValueInput
            label="To"
            kind={kind}
            value={second}
            onChange={(value) => onChange({ ...clause, values: [first, value] })}
          />
        </>
      )}
      {operator.arity === "many" && (
        <TagsInput
          aria-label="Values"
          size="xs"
          className="fill"
          placeholder="Press Enter after each"
          splitChars={kind === "text" ? [] : [","]}
          value={values}
          onChange={(next) => onChange({ ...clause, values: next })}
        />
      )}
    </>
  );
}

export function FilterBuilder({
  columns,
  value,
  onChange,
}: {
  columns: Column[];
  value: Conditions;
  onChange: (value: Conditions) => void;
}) {
  const { joiner, clauses } = value;
  const setClauses = (next: Clause[]) => onChange({ joiner, clauses: next });
  return (
    <Stack gap={6}>
      {clauses.map((clause, index) => (
        <Group key={index} gap={6} align="start" role="group" aria-label={`Condition ${index + 1}`}>
          <ClauseRow clause={clause} columns={columns} onChange={(next) => setClauses(clauses.with(index, next))} />
          <CloseButton aria-label="Remove the condition" onClick={() => setClauses(clauses.toSpliced(index, 1))} />
        </Group>
      ))}
      <Group gap="xs">
        <Button
          size="xs"
          variant="default"
          leftSection={<IconPlus size={14} />}
          disabled={columns.length === 0}
          onClick={() => setClauses([...clauses, { column: columns[0]?.name ?? "", operator: EQUALS, values: [] }])}
        >
          Add condition
        </Button>
        {clauses.length > 1 && (
          <NativeSelect
            aria-label="How conditions combine"
            size="xs"
            value={joiner}
            data={[
              { value: "AND", label: "Match all" },
              { value: "OR", label: "Match any" },
            ]}
            onChange={(event) => onChange({ clauses, joiner: event.target.value as Conditions["joiner"] })}
          />
        )}
        {!clauses.every(isComplete) && <Hint>A condition with no value is ignored.</Hint>}
      </Group>
    </Stack>
  );
}
