import { Code, Group, SegmentedControl, Stack, Text, Textarea } from "@mantine/core";
import { useState } from "react";
import type { Column } from "../api/catalog";
import { Hint } from "../parts/Hint";
import { fromSql, toSql } from "./conditions";
import type { Dialect } from "./dialects";
import { FilterBuilder } from "./FilterBuilder";

interface Props {
  title: string;
  hint: string;
  columns: Column[];
  dialect: Dialect;
  sql: string;
  onChange: (sql: string) => void;
}

/** Edits a flow's condition in the filter builder if the builder can express it, and as raw SQL otherwise. */
export function SqlCondition({ title, hint, columns, dialect, sql, onChange }: Props) {
  const [conditions, setConditions] = useState(() => fromSql(sql, columns, dialect));
  const modes = [
    { value: "builder", label: "Builder", disabled: !conditions && !fromSql(sql, columns, dialect) },
    { value: "sql", label: "SQL" },
  ];
  return (
    <Stack gap="xs">
      <Group justify="space-between" wrap="nowrap">
        <div>
          <Text fw={600}>{title}</Text>
          <Hint>{hint}</Hint>
        </div>
        <SegmentedControl
          size="xs"
          flex="none"
          aria-label="How to write the condition"
          data={modes}
          value={conditions ? "builder" : "sql"}
          onChange={(mode) => setConditions(mode === "builder" ? fromSql(sql, columns, dialect) : undefined)}
        />
      </Group>
      {conditions ? (
        <>
          <FilterBuilder
            columns={columns}
            value={conditions}
            onChange={(next) => {
              setConditions(next);
              onChange(toSql(next, columns, dialect));
            }}
          />
          {sql && <Code p="xs">{sql}</Code>}
        </>
      ) : (
        <Textarea
          aria-label="SQL condition"
          rows={4}
          spellCheck={false}
          classNames={{ input: "mono" }}
          description="A condition in the source's SQL dialect, without the WHERE keyword. Subqueries are allowed."
          value={sql}
          onChange={(event) => onChange(event.target.value)}
        />
      )}
    </Stack>
  );
}
