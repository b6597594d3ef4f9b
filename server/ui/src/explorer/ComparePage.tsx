import { Button, Checkbox, Group, SimpleGrid, TagsInput, Text, TextInput } from "@mantine/core";
import { IconGitCompare } from "@tabler/icons-react";
import { useSearchParams } from "react-router";
import { api, unwrap, useAction } from "../api/client";
import type { Difference, TableComparison } from "../api/engine";
import { useRights } from "../api/queries";
import { LocationInput } from "../connections/LocationInput";
import { useSubmission } from "../jobs/runs";
import { isEqual } from "../parts/collections";
import { Form } from "../parts/dialogs";
import { Page } from "../parts/Page";
import { EmptyState, ErrorNotice } from "../parts/states";
import { useKeptFields } from "../parts/useKeptState";
import { ComparisonView } from "./ComparisonView";

export function ComparePage() {
  const [search] = useSearchParams();
  const { canEdit } = useRights();
  const { values, set, text, flag } = useKeptFields("comparison", {
    a: search.get("a") ?? "",
    b: search.get("b") ?? "",
    tables: [] as string[],
    keys: [] as string[],
    number_tolerance: "",
    time_tolerance: "",
    ignore_case: false,
    ignore_trailing_spaces: false,
    strict_schema: false,
  });
  const keys = values.keys
    .map((line) => line.split("="))
    .map(([table = "", columns = ""]) => [table.trim(), columns.split(",").map((name) => name.trim())] as const);
  const body = {
    ...values,
    keys: Object.fromEntries(keys),
    number_tolerance: Number(values.number_tolerance),
    time_tolerance: Number(values.time_tolerance),
  };
  const queue = useSubmission(() => unwrap(api.POST("/compare", { body })));
  const compare = useAction(async (request: typeof body) => {
    const { comparisonResults } = await unwrap(api.POST("/compare/submit", { body: request }));
    return comparisonResults.map(({ summary, records }) => ({
      ...(summary as TableComparison),
      examples: records as Difference[],
    }));
  });
  // A result is shown only under the settings that it was made with.
  const result = isEqual(compare.variables, body) ? compare : undefined;
  const tolerance = { type: "number", min: 0, step: "any", placeholder: "0" };
  return (
    <Page
      title="Compare"
      hint="Finds the rows and columns in which two databases, folders or archives differ. Neither side is modified."
    >
      <div className="panel" style={{ padding: 16 }}>
        <Form onSubmit={() => compare.mutate(body)}>
          <SimpleGrid cols={{ base: 1, sm: 2 }}>
            <LocationInput label="Side A" value={values.a} onChange={(a) => set({ a })} />
            <LocationInput label="Side B" value={values.b} onChange={(b) => set({ b })} />
          </SimpleGrid>
          <SimpleGrid cols={{ base: 1, xs: 2, md: 4 }}>
            <TagsInput
              label="Tables"
              placeholder={values.tables.length ? "" : "All"}
              value={values.tables}
              onChange={(tables) => set({ tables })}
            />
            <TagsInput
              label="Match rows by"
              placeholder={values.keys.length ? "" : "Primary keys"}
              description="To use other columns, write orders=region,number."
              splitChars={[]}
              value={values.keys}
              onChange={(lines) => set({ keys: lines })}
            />
            <TextInput label="Number tolerance" {...tolerance} {...text("number_tolerance")} />
            <TextInput label="Time tolerance (seconds)" {...tolerance} {...text("time_tolerance")} />
          </SimpleGrid>
          <Group>
            <Checkbox label="Ignore case" {...flag("ignore_case")} />
            <Checkbox label="Ignore trailing spaces" {...flag("ignore_trailing_spaces")} />
            <Checkbox label="Types and keys must match too" {...flag("strict_schema")} />
            <Group gap="xs" ml="auto">
              {!canEdit && <Text c="dimmed">Comparing requires the editor role.</Text>}
              <Button
                variant="default"
                disabled={!canEdit || !values.a || !values.b}
                loading={queue.isPending}
                onClick={() => queue.mutate()}
              >
                Run as a job
              </Button>
              <Button type="submit" disabled={!canEdit} loading={compare.isPending}>
                Compare
              </Button>
            </Group>
          </Group>
        </Form>
      </div>
      <ErrorNotice error={result?.error ?? queue.error} />
      {result?.data ? (
        <ComparisonView tables={result.data} />
      ) : (
        <EmptyState
          icon={IconGitCompare}
          title="Choose two sides, and compare"
          hint="The result shows the values that differ. For large tables, run the comparison as a job, which reports only counts."
        />
      )}
    </Page>
  );
}
