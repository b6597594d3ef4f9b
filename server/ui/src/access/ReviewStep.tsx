import { Stack, Text } from "@mantine/core";
import { inline } from "../flows/document";
import { recordOf } from "../flows/model";
import { accessOnly, usePlan } from "../flows/plan";
import { Hint } from "../parts/Hint";
import { Await, Problems } from "../parts/states";
import { some } from "../parts/words";
import { keyOf, type StepProps, tablesInFlow, tidied } from "./definition";
import { TableGraph } from "./TableGraph";

const MOST_NAMES = 20;

export function ReviewStep({ flow, catalog, access: edited }: StepProps) {
  const access = tidied(catalog, edited);
  const plan = usePlan(accessOnly(flow, access), { counts: true, source_only: true });
  const entries = (record: Record<string, unknown> | undefined) =>
    Object.entries(recordOf(record)).map(([name, value]) => `${name}: ${inline(value).replace("{}", "every row")}`);
  const summary: [string, string[] | undefined][] = [
    ["Base tables", entries(access.start)],
    ["Tables", access.tables || access.skip ? tablesInFlow(catalog, access).map(keyOf) : ["All"]],
    ["Reference tables", access.reference],
    ["Excluded columns", access.exclude],
    ["Filters", entries(access.filter)],
    ["Added or changed relationships", access.relationships?.map((line) => line.child)],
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
            <Text>{some(names ?? [], MOST_NAMES) || "None"}</Text>
          </div>
        ))}
        {plan.data?.report && <Problems of={plan.data.findings} />}
      </Stack>
      <div className="panel column">
        <Await query={plan} label="Counting the rows">
          {({ graph, report, findings }) =>
            graph && report ? (
              <TableGraph graph={graph} report={report} />
            ) : (
              <Stack p="sm" className="scrolls">
                <Problems of={findings} />
              </Stack>
            )
          }
        </Await>
      </div>
    </div>
  );
}
