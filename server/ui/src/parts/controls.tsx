// Controls for lists: the search box, the add button and the actions of each row.

import { ActionIcon, Button, Group, Menu, TextInput, type TextInputProps } from "@mantine/core";
import { IconDots, IconPlus, IconSearch } from "@tabler/icons-react";
import { type ReactNode, useRef } from "react";

export function Search({
  label,
  onChange,
  ...rest
}: Omit<TextInputProps, "onChange"> & { label: string; onChange: (text: string) => void }) {
  return (
    <TextInput
      type="search"
      aria-label={label}
      placeholder={label}
      leftSection={<IconSearch size={15} />}
      onChange={(event) => onChange(event.target.value)}
      {...rest}
    />
  );
}

export function AddButton({ label, onClick }: { label: string; onClick: () => void }) {
  return (
    <Button leftSection={<IconPlus size={16} />} onClick={onClick}>
      {label}
    </Button>
  );
}

export function RowActions({ children }: { children: ReactNode }) {
  return (
    <Group gap={6} justify="end" wrap="nowrap">
      {children}
    </Group>
  );
}

export function RowMenu({ name, children }: { name: string; children: ReactNode }) {
  const button = useRef<HTMLButtonElement>(null);
  // Mantine returns the focus after a delay, which would take it from a dialog that an item has opened.
  return (
    <Menu returnFocus={false}>
      <Menu.Target ref={button}>
        <ActionIcon
          variant="subtle"
          color="gray"
          c="var(--mantine-color-text)"
          size={30}
          aria-label={`Actions for ${name}`}
          style={{ verticalAlign: "middle" }}
        >
          <IconDots size={17} />
        </ActionIcon>
      </Menu.Target>
      <Menu.Dropdown onClick={() => button.current?.focus()}>{children}</Menu.Dropdown>
    </Menu>
  );
}

export function EditMenu({ name, onEdit, onRemove }: { name: string; onEdit: () => void; onRemove: () => void }) {
  return (
    <RowMenu name={name}>
      <Menu.Item onClick={onEdit}>Edit</Menu.Item>
      <Menu.Item color="red" onClick={onRemove}>
        Remove
      </Menu.Item>
    </RowMenu>
  );
}
