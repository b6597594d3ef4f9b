import { Button, CloseButton, Divider, Group, NumberInput, Stack, TagsInput, Text, TextInput } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import { api, useAction } from "../api/client";
import { ensureUnchanged } from "../api/conflicts";
import { loadFormats, type StoredFormat } from "../api/queries";
import { compact, parseNumber, toList } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { useFields } from "../parts/useFields";
import { MaskTester } from "./MaskTester";

type Part =
  | string
  | { regex?: string; words?: string[]; alphabet?: string; length?: number; range?: [number, number]; width?: number };

const NEW_PARTS: [string, Part][] = [
  ["Fixed text", "-"],
  ["Characters", { alphabet: "ABCDEFGHIJKLMNOPQRSTUVWXYZ", length: 2 }],
  ["Number", { range: [0, 999], width: 3 }],
  ["Word list", { words: [] }],
  ["Regular expression", { regex: "" }],
];

function PartInputs({ part, onChange }: { part: Part; onChange: (part: Part) => void }) {
  const wideProps = { size: "xs", flex: "1 1 100px" };
  const integerProps = { size: "xs", w: 130, allowDecimal: false, allowNegative: false };
  if (typeof part === "string")
    return (
      <TextInput {...wideProps} label="Fixed text" value={part} onChange={(event) => onChange(event.target.value)} />
    );
  const set = (changes: typeof part) => onChange({ ...part, ...changes });
  const { words, alphabet, range } = part;
  if (words)
    return (
      <TagsInput
        {...wideProps}
        label="One of these words"
        placeholder="Press Enter after each"
        value={words.map(String)}
        onChange={(next) => set({ words: next })}
      />
    );
  if (alphabet !== undefined) {
    return (
      <>
        <TextInput
          {...wideProps}
          label="Allowed characters"
          value={alphabet}
          onChange={(event) => set({ alphabet: event.target.value })}
        />
        <NumberInput
          {...integerProps}
          label="Length"
          value={part.length ?? ""}
          onChange={(next) => set({ length: parseNumber(next) })}
        />
      </>
    );
  }
  if (range) {
    return (
      <>
        <NumberInput
          {...integerProps}
          {...wideProps}
          label="Minimum"
          value={range[0]}
          onChange={(next) => set({ range: [Number(next), range[1]] })}
        />
        <NumberInput
          {...integerProps}
          {...wideProps}
          label="Maximum"
          value={range[1]}
          onChange={(next) => set({ range: [range[0], Number(next)] })}
        />
        <NumberInput
          {...integerProps}
          label="Pad to digits"
          value={part.width ?? ""}
          onChange={(next) => onChange(compact({ ...part, width: parseNumber(next) }))}
        />
      </>
    );
  }
  return (
    <TextInput
      {...wideProps}
      label="Regular expression"
      placeholder="[A-Z]{2}-[0-9]{4}"
      classNames={{ input: "mono" }}
      value={part.regex ?? ""}
      onChange={(event) => onChange({ regex: event.target.value })}
    />
  );
}

export function FormatDialog({ existing, onClose }: { existing?: StoredFormat; onClose: () => void }) {
  const {
    values: { parts, ...labels },
    set,
    text,
  } = useFields({
    name: existing?.name ?? "",
    description: existing?.description ?? "",
    parts: toList((existing?.value ?? { regex: "" }) as Part | Part[]),
  });
  const value = parts.length === 1 && typeof parts[0] === "object" ? parts[0] : parts;
  const hasContent = parts.some((part) => typeof part === "string" || part.regex !== "");
  const body = { ...labels, id: existing?.id, value };
  const save = useAction(
    async () => {
      if (!existing) return api.POST("/masking/format", { body });
      ensureUnchanged(
        existing.name,
        existing,
        (await loadFormats()).find(({ id }) => id === existing.id),
      );
      return api.PUT("/masking/format", { body });
    },
    ["formats"],
    onClose,
  );
  return (
    <FormDialog
      title={existing ? `Edit ${existing.name}` : "Add a custom format"}
      size={760}
      submitLabel="Save"
      action={save}
      onClose={onClose}
    >
      <Group grow>
        <TextInput label="Name" required data-autofocus {...text("name")} />
        <TextInput label="Description" {...text("description")} />
      </Group>
      <Stack gap="xs">
        <Text c="dimmed">
          A value consists of these parts, in order.
          {existing && " Changing the format changes the masked values in every flow that uses it."}
        </Text>
        {parts.map((part, index) => (
          <Group key={index} gap="xs" align="end">
            <PartInputs part={part} onChange={(next) => set({ parts: parts.with(index, next) })} />
            <CloseButton
              aria-label={`Remove part ${index + 1}`}
              onClick={() => set({ parts: parts.toSpliced(index, 1) })}
            />
          </Group>
        ))}
        <Group gap={6}>
          {NEW_PARTS.map(([label, part]) => (
            <Button
              key={label}
              size="compact-xs"
              variant="default"
              leftSection={<IconPlus size={12} />}
              onClick={() => set({ parts: [...(hasContent ? parts : []), part] })}
            >
              {label}
            </Button>
          ))}
        </Group>
      </Stack>
      <Divider />
      <MaskTester rule={hasContent ? { policy: "custom", format: value, invalid: "fail" } : undefined} example="" />
    </FormDialog>
  );
}
