import { Divider, Group, Stack, Text, Title } from "@mantine/core";
import { useState } from "react";
import type { Policy } from "../api/engine";
import { usePolicies } from "../api/queries";
import type { RuleCase } from "../flows/model";
import { Page } from "../parts/Page";
import { ServerText } from "../parts/ServerText";
import { Await, Tag } from "../parts/states";
import { useKeptState } from "../parts/useKeptState";
import { SelectList } from "../parts/VirtualList";
import { MaskTester } from "./MaskTester";
import { OptionInputs } from "./RuleForm";

function PolicyPane({ policy }: { policy: Policy }) {
  const [rule, setRule] = useState<RuleCase>({
    policy: policy.name,
    ...(JSON.parse(policy.example.options || "{}") as object),
  });
  return (
    <Stack className="panel" style={{ overflow: "auto" }} p="lg">
      <Group gap="xs">
        <Title order={2} fz="lg" mr="xs">
          {policy.name}
        </Title>
        {policy.kinds.length ? (
          policy.kinds.map((kind) => <Tag key={kind}>{kind.replace("_", " ")}</Tag>)
        ) : (
          <Tag>any type</Tag>
        )}
        {policy.one_to_one && <Tag tone="good">One-to-one: safe for keys</Tag>}
      </Group>
      <Text>
        <ServerText text={policy.summary} />
      </Text>
      <OptionInputs options={policy.options} value={rule} columns={[]} formats={[]} onChange={setRule} />
      <Divider />
      {policy.example.value ? (
        <MaskTester rule={rule} example={policy.example.value} />
      ) : (
        <Text c="dimmed">This policy reads a table's rows, so try it in a flow's Mask node.</Text>
      )}
    </Stack>
  );
}

export function PoliciesPage() {
  const [name, setName] = useKeptState("policy", "email");
  return (
    <Page
      title="Policies"
      hint="The ways to mask a column. Try one here, and apply it to a column in a flow's Mask node."
      fullHeight
    >
      <Await query={usePolicies()}>
        {(policies) => (
          <div className="split fill">
            <div className="panel column">
              <SelectList
                label="policies"
                items={policies}
                nameOf={(policy) => policy.name}
                current={name}
                onChoose={(policy) => setName(policy.name)}
                note={(policy) => policy.one_to_one && <Tag tone="good">One-to-one</Tag>}
              />
            </div>
            {policies
              .filter((policy) => policy.name === name)
              .map((policy) => (
                <PolicyPane key={name} policy={policy} />
              ))}
          </div>
        )}
      </Await>
    </Page>
  );
}
