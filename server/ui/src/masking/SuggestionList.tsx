import { Box, Button } from "@mantine/core";
import { IconCircleCheck } from "@tabler/icons-react";
import { casesOf } from "../flows/model";
import { capitalise, formatCount } from "../parts/format";
import { Hint } from "../parts/Hint";
import { EmptyState, Tag } from "../parts/states";
import { Checklist } from "../parts/VirtualList";
import type { Suggestion } from "./suggestions";

interface Props {
  suggestions: Suggestion[];
  ticked: Suggestion[];
  onToggle: (columns: string[], isChecked: boolean) => void;
  onAccept: () => void;
}

export function SuggestionList({ suggestions, ticked, onToggle, onAccept }: Props) {
  if (suggestions.length === 0) {
    return (
      <EmptyState
        icon={IconCircleCheck}
        title="No more suggestions"
        hint="Discovery reads only names and a sample of rows, so it can miss personal data. Add a rule for any other column under Rules."
      />
    );
  }
  const unsure = suggestions.filter((suggestion) => suggestion.isUnsure);
  const note = ({ rule, reason, isUnsure }: Suggestion) => (
    <>
      {isUnsure && <Tag tone="warn">Unsure</Tag>}
      <Hint w="38%" lineClamp={2} title={reason} visibleFrom="sm">
        {capitalise(reason)}
      </Hint>
      <Box w={{ sm: 124 }}>
        {rule ? <Tag tone="info">{casesOf(rule)[0]?.policy}</Tag> : <Tag tone="warn">exclude</Tag>}
      </Box>
    </>
  );
  return (
    <>
      <Checklist
        label="suggestions"
        rowHeight={44}
        items={[...unsure, ...suggestions.filter((suggestion) => !suggestion.isUnsure)]}
        nameOf={(suggestion) => suggestion.column}
        note={note}
        checked={ticked.map((suggestion) => suggestion.column)}
        onToggle={onToggle}
      />
      <div className="bar bar-below">
        <Hint className="fill">
          {unsure.length > 0
            ? `Discovery is unsure of ${formatCount(unsure.length, "column")}. Accept them, and under Rules keep those that are harmless.`
            : "You can change each rule afterwards."}
        </Hint>
        <Button disabled={ticked.length === 0} onClick={onAccept}>
          Accept {formatCount(ticked.length, "suggestion")}
        </Button>
      </div>
    </>
  );
}
