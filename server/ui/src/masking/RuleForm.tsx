// The form for a rule, made from the descriptors of the policies.

import {
  Autocomplete,
  Button,
  CloseButton,
  Divider,
  Fieldset,
  Group,
  NativeSelect,
  NumberInput,
  SimpleGrid,
  Stack,
  TagsInput,
  TextInput,
} from "@mantine/core";
import type { PolicyOption } from "../api/engine";
import { useFormats, usePolicies } from "../api/queries";
import { inline } from "../flows/document";
import { type Case, casesOf, recordOf, type Rule, ruleOf } from "../flows/model";
import { listOf, numberOf, without } from "../parts/collections";
import { Hint } from "../parts/Hint";
import { Prose } from "../parts/Prose";
import { Await } from "../parts/states";
import { humanised } from "../parts/words";

interface Context {
  /** Of the rule's table. */
  columns: string[];
  /** Those that the flow defines for itself. */
  formats: string[];
}

interface OptionProps extends Context {
  option: PolicyOption;
  value: unknown;
  onChange: (value: unknown) => void;
}

function PathRules({ option, value, onChange, ...context }: OptionProps) {
  const paths = Object.entries(recordOf(value as Record<string, Rule>));
  const set = (next: [string, Rule][]) => onChange(next.length ? Object.fromEntries(next) : undefined);
  return (
    <Fieldset legend={humanised(option.name)} style={{ gridColumn: "1 / -1" }}>
      <Stack gap="sm">
        <Hint>
          <Prose of={option.summary} />
        </Hint>
        {paths.map(([path, rule], index) => (
          <Stack key={index} gap="xs">
            <Group align="end" gap="xs">
              <TextInput
                label="Path"
                size="xs"
                className="fill"
                placeholder="cards[*].number"
                value={path}
                onChange={(event) => set(paths.with(index, [event.target.value, rule]))}
              />
              <CloseButton aria-label={`Remove the path ${path}`} onClick={() => set(paths.toSpliced(index, 1))} />
            </Group>
            <RuleForm {...context} rule={rule} onChange={(next) => set(paths.with(index, [path, next]))} />
            <Divider />
          </Stack>
        ))}
        <div>
          <Button size="xs" variant="default" onClick={() => set([...paths, ["", "format_preserving"]])}>
            Add path
          </Button>
        </div>
      </Stack>
    </Fieldset>
  );
}

function OptionInput(props: OptionProps) {
  const {
    option: { name, accepts, summary },
    value,
    onChange,
    columns,
    formats,
  } = props;
  const stored = useFormats().data?.map((format) => format.name) ?? [];
  const common = { label: humanised(name), description: <Prose of={summary} />, size: "xs" };
  const text = value == null ? "" : inline(value);
  const select = (unset: string, choices: string[], read: (choice: string) => unknown = String) => (
    <NativeSelect
      {...common}
      value={text}
      data={[{ value: "", label: unset }, ...new Set([...choices, text].filter(Boolean))]}
      onChange={({ target }) => onChange(target.value ? read(target.value) : undefined)}
    />
  );
  if (typeof accepts === "object") {
    if ("choice" in accepts) return select(`${accepts.choice[0]} (default)`, accepts.choice.slice(1));
    return (
      <NumberInput
        {...common}
        {...accepts.integer}
        allowDecimal={false}
        value={(value as number) ?? ""}
        onChange={(next) => onChange(numberOf(next))}
      />
    );
  }
  switch (accepts) {
    case "flag":
      return select("Default", ["true", "false"], (choice) => choice === "true");
    case "number":
      return <NumberInput {...common} value={(value as number) ?? ""} onChange={(next) => onChange(numberOf(next))} />;
    case "text_list":
      return (
        <TagsInput
          {...common}
          value={listOf(value).map(String)}
          onChange={(next) => onChange(next.length ? next : undefined)}
        />
      );
    case "column":
      return <Autocomplete {...common} data={columns} value={text} onChange={(next) => onChange(next || undefined)} />;
    case "format":
      return select("Choose a custom format", [...formats, ...stored]);
    case "rules":
      return <PathRules {...props} />;
    default:
      return <TextInput {...common} value={text} onChange={(event) => onChange(event.target.value || undefined)} />;
  }
}

export function OptionInputs({
  options,
  value,
  onChange,
  ...context
}: Context & { options: PolicyOption[]; value: Case; onChange: (value: Case) => void }) {
  const set = (name: string, next: unknown) =>
    onChange(next === undefined ? (without(value, name) as Case) : { ...value, [name]: next });
  return (
    <SimpleGrid cols={{ base: 1, sm: 2, lg: 3 }} spacing="sm" verticalSpacing="xs">
      {options.map((option) => (
        <OptionInput
          key={option.name}
          {...context}
          option={option}
          value={value[option.name]}
          onChange={(next) => set(option.name, next)}
        />
      ))}
    </SimpleGrid>
  );
}

function CaseForm({ value, onChange, ...context }: Context & { value: Case; onChange: (value: Case) => void }) {
  return (
    <Await query={usePolicies()}>
      {(policies) => {
        const policy = policies.find((candidate) => candidate.name === value.policy);
        const names = new Set([value.policy, ...policies.map((known) => known.name)].sort());
        return (
          <>
            <Group align="end" wrap="nowrap">
              <NativeSelect
                label="Policy"
                size="xs"
                w={200}
                flex="none"
                data={[...names]}
                value={value.policy}
                onChange={({ target }) =>
                  onChange({ policy: target.value, ...("when" in value && { when: value.when }) })
                }
              />
              <Hint>
                <Prose of={policy?.summary ?? ""} />
              </Hint>
            </Group>
            {!!policy?.options.length && (
              <OptionInputs {...context} options={policy.options} value={value} onChange={onChange} />
            )}
          </>
        );
      }}
    </Await>
  );
}

interface Props extends Context {
  rule: Rule | undefined;
  takesConditions?: boolean;
  onChange: (rule: Rule) => void;
}

export function RuleForm({ rule, takesConditions, onChange, ...context }: Props) {
  const cases = rule == null ? [{ policy: "keep" }] : casesOf(rule);
  const set = (next: Case[]) => onChange(ruleOf(next));
  return (
    <Stack gap="xs">
      {cases.map((one, index) => (
        <Stack key={index} gap="xs">
          {index < cases.length - 1 ? (
            <Group align="end" gap="xs">
              <TextInput
                label="When"
                size="xs"
                className="fill"
                placeholder="email like '%@example.com'"
                value={one.when ?? ""}
                onChange={(event) => set(cases.with(index, { ...one, when: event.target.value }))}
              />
              <CloseButton aria-label="Remove this exception" onClick={() => set(cases.toSpliced(index, 1))} />
            </Group>
          ) : (
            index > 0 && <Divider label="All other rows" labelPosition="left" />
          )}
          <CaseForm {...context} value={one} onChange={(next) => set(cases.with(index, next))} />
        </Stack>
      ))}
      {takesConditions && (
        <div>
          <Button
            size="compact-xs"
            variant="subtle"
            onClick={() => set(cases.toSpliced(-1, 0, { policy: "keep", when: "" }))}
          >
            Add an exception for some rows
          </Button>
        </div>
      )}
    </Stack>
  );
}
