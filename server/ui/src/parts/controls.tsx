// Controls for lists: the search box, the add button and the actions of each row.

import { ActionIcon, Button, Group, Menu, TextInput, type TextInputProps } from "@mantine/core";
import { IconDots, IconPlus, IconSearch } from "@tabler/icons-react";
import type { ReactNode } from "react";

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
  return (
    <Menu>
      <Menu.Target>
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
      <Menu.Dropdown>{children}</Menu.Dropdown>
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
