import { Stack, Text } from "@mantine/core";
import { formatInline } from "../flows/document";
import { toRecord } from "../flows/model";
import { accessOnlyFlow, usePlan } from "../flows/plan";
import { toList } from "../parts/collections";
import { formatList } from "../parts/format";
import { Hint } from "../parts/Hint";
import { Await, Problems } from "../parts/states";
import { keyOf, type StepProps, tablesInFlow, withoutDanglingEntries } from "./definition";
import { TableGraph } from "./TableGraph";

const MAX_NAMES = 20;

export function ReviewStep({ flow, catalog, access: edited }: StepProps) {
  const access = withoutDanglingEntries(catalog, edited);
  const plan = usePlan(accessOnlyFlow(flow, access), { counts: true, source_only: true });
  const entries = (record: Record<string, unknown> | undefined) =>
    Object.entries(toRecord(record)).map(
      ([name, value]) => `${name}: ${formatInline(value).replace("{}", "every row")}`,
    );
  const columnLists = Object.entries(toRecord(access.columns)).map(
    ([table, columns]) => `all of ${table} except (${toList(columns).join(", ")})`,
  );
  const summary: [string, string[] | undefined][] = [
    ["Base tables", entries(access.start)],
    ["Tables", access.tables || access.skip ? tablesInFlow(catalog, access).map(keyOf) : ["All"]],
    ["Reference tables", access.reference],
    ["Excluded columns", [...(access.exclude ?? []), ...columnLists]],
    ["Tables left empty", access.empty],
    ["Filters", entries(access.filter)],
    ["Added or changed relationships", access.relationships?.map((relationship) => relationship.child)],
  ];
  return (
    <div className="split fill">
      <Stack
        className="panel"
        style={{ overflow: "auto", overflowWrap: "anywhere" }}
        p="sm"
        gap="sm"
        tabIndex={0}
        role="group"
        aria-label="Summary"
      >
        {summary.map(([title, names]) => (
          <div key={title}>
            <Hint>{title}</Hint>
            <Text>{formatList(names ?? [], MAX_NAMES) || "None"}</Text>
          </div>
        ))}
        {plan.data?.report && <Problems problems={plan.data.findings} />}
      </Stack>
      <div className="panel column">
        <Await query={plan} label="Counting the rows">
          {({ graph, report, findings }) =>
            graph && report ? (
              <TableGraph graph={graph} report={report} />
            ) : (
              <Stack p="sm" className="scrolls">
                <Problems problems={findings} />
              </Stack>
            )
          }
        </Await>
      </div>
    </div>
  );
}
