// The form for a masking rule, generated from the policy descriptors.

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
import { formatInline } from "../flows/document";
import { casesOf, type Rule, type RuleCase, ruleOf, toRecord } from "../flows/model";
import { parseNumber, toList, without } from "../parts/collections";
import { humanise } from "../parts/format";
import { Hint } from "../parts/Hint";
import { ServerText } from "../parts/ServerText";
import { Await } from "../parts/states";
import { useEntries } from "../parts/useEntries";

interface RuleContext {
  /** The column names of the table that the rule applies to. */
  columns: string[];
  /** The names of the custom formats that are defined in the flow file. */
  formats: string[];
}

interface OptionProps extends RuleContext {
  option: PolicyOption;
  value: unknown;
  onChange: (value: unknown) => void;
}

function PathRules({ option, value, onChange, ...context }: OptionProps) {
  const { entries: paths, setEntries: set, isRepeated } = useEntries(toRecord(value as Record<string, Rule>), onChange);
  return (
    <Fieldset legend={humanise(option.name)} style={{ gridColumn: "1 / -1" }}>
      <Stack gap="sm">
        <Hint>
          <ServerText text={option.summary} />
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
                error={isRepeated(index) && "This path has a rule above, so this one is ignored."}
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
  const storedFormats = useFormats().data?.map((format) => format.name) ?? [];
  const common = { label: humanise(name), description: <ServerText text={summary} />, size: "xs" };
  const text = value == null ? "" : formatInline(value);
  const select = (unsetLabel: string, choices: string[], parse: (choice: string) => unknown = String) => (
    <NativeSelect
      {...common}
      value={text}
      data={[{ value: "", label: unsetLabel }, ...new Set([...choices, text].filter(Boolean))]}
      onChange={({ target }) => onChange(target.value ? parse(target.value) : undefined)}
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
        onChange={(next) => onChange(parseNumber(next))}
      />
    );
  }
  switch (accepts) {
    case "flag":
      return select("Default", ["true", "false"], (choice) => choice === "true");
    case "number":
      return (
        <NumberInput {...common} value={(value as number) ?? ""} onChange={(next) => onChange(parseNumber(next))} />
      );
    case "text_list":
      return (
        <TagsInput
          {...common}
          value={toList(value).map(String)}
          onChange={(next) => onChange(next.length ? next : undefined)}
        />
      );
    case "column":
      return <Autocomplete {...common} data={columns} value={text} onChange={(next) => onChange(next || undefined)} />;
    case "format":
      return select("Choose a custom format", [...formats, ...storedFormats]);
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
}: RuleContext & { options: PolicyOption[]; value: RuleCase; onChange: (value: RuleCase) => void }) {
  const set = (name: string, next: unknown) =>
    onChange(next === undefined ? (without(value, name) as RuleCase) : { ...value, [name]: next });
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

function CaseForm({
  value,
  onChange,
  ...context
}: RuleContext & { value: RuleCase; onChange: (value: RuleCase) => void }) {
  return (
    <Await query={usePolicies()}>
      {(policies) => {
        const policy = policies.find((candidate) => candidate.name === value.policy);
        const names = new Set([value.policy, ...policies.map((known) => known.name)].sort());
        return (
          <>
            <Group align="end">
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
              <Hint flex="1 1 200px">
                <ServerText text={policy?.summary ?? ""} />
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

interface Props extends RuleContext {
  rule: Rule | undefined;
  allowsConditions?: boolean;
  onChange: (rule: Rule) => void;
}

export function RuleForm({ rule, allowsConditions, onChange, ...context }: Props) {
  const cases = rule == null ? [{ policy: "keep" }] : casesOf(rule);
  const set = (next: RuleCase[]) => onChange(ruleOf(next));
  return (
    <Stack gap="xs">
      {cases.map((ruleCase, index) => (
        <Stack key={index} gap="xs">
          {index < cases.length - 1 ? (
            <Group align="end" gap="xs">
              <TextInput
                label="When"
                size="xs"
                className="fill"
                placeholder="email like '%@example.com'"
                value={ruleCase.when ?? ""}
                onChange={(event) => set(cases.with(index, { ...ruleCase, when: event.target.value }))}
              />
              <CloseButton aria-label="Remove this exception" onClick={() => set(cases.toSpliced(index, 1))} />
            </Group>
          ) : (
            index > 0 && <Divider label="All other rows" labelPosition="left" />
          )}
          <CaseForm {...context} value={ruleCase} onChange={(next) => set(cases.with(index, next))} />
        </Stack>
      ))}
      {allowsConditions && (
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
