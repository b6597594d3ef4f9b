import { Button } from "@mantine/core";
import { IconMasksTheater, IconPlus } from "@tabler/icons-react";
import { casesOf, type Rule } from "../flows/model";
import { EmptyState, Tag } from "../parts/states";
import { SelectList } from "../parts/VirtualList";

interface Props {
  rules: Record<string, Rule>;
  current: string | undefined;
  isUnsure: (name: string) => boolean;
  onChoose: (name: string) => void;
  onAdd: () => void;
}

export function RuleList({ rules, current, isUnsure, onChoose, onAdd }: Props) {
  const names = Object.keys(rules);
  const note = (name: string) => (
    <>
      {isUnsure(name) && <Tag tone="warn">Unsure</Tag>}
      <Tag>
        {casesOf(rules[name])
          .map((ruleCase) => ruleCase.policy)
          .join(", ")}
      </Tag>
    </>
  );
  return (
    <>
      {names.length === 0 ? (
        <EmptyState
          icon={IconMasksTheater}
          title="No rules yet"
          hint="Accept some suggestions, or add a rule of your own."
        />
      ) : (
        <SelectList label="rules" items={names} nameOf={String} current={current} onChoose={onChoose} note={note} />
      )}
      <Button m="xs" variant="default" flex="none" leftSection={<IconPlus size={16} />} onClick={onAdd}>
        Add rule
      </Button>
    </>
  );
}
