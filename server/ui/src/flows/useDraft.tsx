import { Text } from "@mantine/core";
import { useEffect, useState } from "react";
import { useBlocker } from "react-router";
import { useAccount } from "../api/queries";
import { FormDialog } from "../parts/dialogs";

export interface Draft {
  name: string;
  description: string;
  shared: boolean;
  text: string;
  /** The revision of the saved flow that the draft started from. */
  revision: number;
}

const EDITED_FIELDS = ["name", "description", "shared", "text"] as const;

/** Keeps unsaved changes across a reload or a new login, and asks for confirmation before leaving the page. */
export function useDraft(id: string, saved: Draft, initialChanges?: Partial<Draft>) {
  const key = `veilflow-draft ${useAccount().data?.sub} ${id}`;
  const [draft, setDraft] = useState<Draft>(() => ({
    ...saved,
    ...(JSON.parse(sessionStorage.getItem(key) ?? "null") ?? initialChanges),
  }));
  const isDirty = EDITED_FIELDS.some((field) => draft[field] !== saved[field]);
  const discard = () => sessionStorage.removeItem(key);
  const blocker = useBlocker(() => sessionStorage.getItem(key) !== null);

  useEffect(() => {
    if (!isDirty) return sessionStorage.removeItem(key);
    sessionStorage.setItem(key, JSON.stringify(draft));
    const warn = (event: Event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    return () => removeEventListener("beforeunload", warn);
  }, [key, draft, isDirty]);

  const leaveDialog = blocker.state === "blocked" && (
    <FormDialog
      title="Leave without saving?"
      size="md"
      submitLabel="Discard changes"
      isDangerous
      onClose={blocker.reset}
      action={{
        mutate: () => {
          discard();
          blocker.proceed();
        },
      }}
    >
      <Text>This flow has changes that are not saved.</Text>
    </FormDialog>
  );
  const change = (changes: Partial<Draft>) => setDraft((old) => ({ ...old, ...changes }));
  return { draft, change, isDirty, discard, leaveDialog };
}
