import { Button } from "@mantine/core";
import { IconCircleCheck } from "@tabler/icons-react";
import { useState } from "react";
import { casesOf } from "../flows/model";
import { toggled } from "../parts/collections";
import { capitalise, formatCount } from "../parts/format";
import { Hint } from "../parts/Hint";
import { EmptyState, Tag } from "../parts/states";
import { Checklist } from "../parts/VirtualList";
import type { Suggestion } from "./suggestions";

export function SuggestionList({
  suggestions,
  onAccept,
}: {
  suggestions: Suggestion[];
  onAccept: (accepted: Suggestion[]) => void;
}) {
  const [declined, setDeclined] = useState<string[]>([]);
  const declinedColumns = new Set(declined);
  const accepted = suggestions.filter((suggestion) => !declinedColumns.has(suggestion.column));
  if (suggestions.length === 0) {
    return (
      <EmptyState
        icon={IconCircleCheck}
        title="No more suggestions"
        hint="Discovery reads only names and a sample of rows, so it can miss personal data. Add a rule for any other column under Rules."
      />
    );
  }
  const note = ({ rule, reason }: Suggestion) => (
    <>
      <Hint w="38%" lineClamp={2} title={reason}>
        {capitalise(reason)}
      </Hint>
      <div style={{ width: 124 }}>
        {rule ? <Tag tone="info">{casesOf(rule)[0]?.policy}</Tag> : <Tag tone="warn">exclude</Tag>}
      </div>
    </>
  );
  return (
    <>
      <Checklist
        label="suggestions"
        rowHeight={44}
        items={suggestions}
        nameOf={(suggestion) => suggestion.column}
        note={note}
        checked={accepted.map((suggestion) => suggestion.column)}
        onToggle={(columns, isChecked) => setDeclined(toggled(declined, columns, !isChecked))}
      />
      <div className="bar bar-below">
        <Hint className="fill">You can change each rule afterwards.</Hint>
        <Button disabled={accepted.length === 0} onClick={() => onAccept(accepted)}>
          Accept {formatCount(accepted.length, "suggestion")}
        </Button>
      </div>
    </>
  );
}
