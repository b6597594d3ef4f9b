import { Checkbox, Group, NativeSelect, Text, TextInput } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { ALL_ITEMS, api, byId, type ResultOf, type Schemas, unwrapList, useAction } from "../api/client";
import { ensureUnchanged } from "../api/conflicts";
import { AddButton, EditMenu, Search } from "../parts/controls";
import { Confirmation, FormDialog, useDialog } from "../parts/dialogs";
import { capitalise, matchesSearch } from "../parts/format";
import { Hint } from "../parts/Hint";
import { Page } from "../parts/Page";
import { QueryTable } from "../parts/PlainTable";
import { Tag } from "../parts/states";
import { Time } from "../parts/Time";
import { useFields } from "../parts/useFields";
import { useKeptState } from "../parts/useKeptState";

const loadUsers = () => unwrapList(api.GET("/users", { params: { query: ALL_ITEMS } }));
type User = ResultOf<typeof loadUsers>[number];

const ROLES = [
  { value: "viewer", label: "Viewer: sees what is shared" },
  { value: "editor", label: "Editor: also builds and runs flows" },
  { value: "admin", label: "Admin: also manages connections and users" },
];
const RIGHTS: Record<Schemas["Right"], string> = {
  read_source: "See real values",
  use_key: "Preview with the server's key",
};

function UserDialog({ existing, onClose }: { existing?: User; onClose: () => void }) {
  const { values, set, text, flag } = useFields({
    name: "",
    email: "",
    password: "",
    role: "editor" as Schemas["Role"],
    rights: [] as Schemas["Right"][],
    disabled: false,
    ...existing,
  });
  const body = { ...values, password: values.password || undefined };
  const save = useAction(
    async () => {
      if (!existing) return api.POST("/users", { body });
      ensureUnchanged(
        existing.name,
        existing,
        (await loadUsers()).find(({ id }) => id === existing.id),
      );
      return api.PUT("/users/{id}", { ...byId(existing.id), body });
    },
    ["users", "account"],
    onClose,
  );
  return (
    <FormDialog
      title={existing ? `Edit ${existing.name}` : "Add a user"}
      submitLabel="Save"
      action={save}
      onClose={onClose}
    >
      <Group grow>
        <TextInput label="User name" required autoComplete="off" data-autofocus {...text("name")} />
        <TextInput label="Email" type="email" {...text("email")} />
      </Group>
      {!existing?.uses_sso && (
        <TextInput
          label="Password"
          type="password"
          autoComplete="new-password"
          minLength={8}
          required={!existing}
          description={
            existing
              ? "Leave empty to keep it. Changing it ends the user's sessions and API tokens."
              : "8 characters or more."
          }
          {...text("password")}
        />
      )}
      <NativeSelect label="Role" data={ROLES} {...text("role")} />
      <Checkbox.Group
        label="Rights"
        value={values.rights}
        onChange={(rights) => set({ rights: rights as Schemas["Right"][] })}
      >
        <Group mt={4}>
          {Object.entries(RIGHTS).map(([value, label]) => (
            <Checkbox key={value} value={value} label={label} />
          ))}
        </Group>
      </Checkbox.Group>
      {existing && (
        <Checkbox
          label="Disabled"
          description="They cannot log in, their tokens stop working, and their schedules are paused."
          {...flag("disabled")}
        />
      )}
    </FormDialog>
  );
}

export function UsersPage() {
  const [searchText, setSearchText] = useKeptState("search", "");
  const [open, dialog] = useDialog();
  const list = useQuery({ queryKey: ["users"], queryFn: loadUsers });
  const remove = ({ id, name }: User) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "The user's tokens are also removed, and their schedules are paused. Their saved items are kept, and admins can see them.",
      confirmLabel: "Remove",
      onConfirm: () => api.DELETE("/users/{id}", byId(id)),
      invalidates: ["users"],
    });
  const actions = (
    <>
      <Search label="Search users" value={searchText} onChange={setSearchText} />
      <AddButton label="Add user" onClick={() => open(UserDialog, {})} />
    </>
  );
  return (
    <Page
      title="Users"
      hint="A role determines what a user may do. Seeing real values is a separate right."
      actions={actions}
    >
      <div className="panel">
        <QueryTable
          label="Users"
          query={list}
          filter={(user) => matchesSearch(`${user.name} ${user.email}`, searchText)}
          columns={[
            {
              title: "Name",
              cell: (user) => (
                <>
                  <Group gap={8}>
                    <Text fw={600}>{user.name}</Text>
                    {user.disabled && <Tag tone="bad">Disabled</Tag>}
                  </Group>
                  <Hint>{user.email}</Hint>
                </>
              ),
            },
            { title: "Role", cell: (user) => capitalise(user.role ?? "viewer") },
            {
              title: "Rights",
              cell: (user) => (
                <Group gap={6}>
                  {user.rights?.length
                    ? user.rights.map((right) => (
                        <Tag key={right} tone="info">
                          {RIGHTS[right]}
                        </Tag>
                      ))
                    : "–"}
                </Group>
              ),
            },
            { title: "Login method", cell: (user) => (user.uses_sso ? "Single sign-on" : "Password") },
            { title: "Added", cell: (user) => <Time at={user.created_at} /> },
            {
              title: "",
              cell: (user) => (
                <EditMenu
                  name={user.name}
                  onEdit={() => open(UserDialog, { existing: user })}
                  onRemove={() => remove(user)}
                />
              ),
            },
          ]}
        />
      </div>
      {dialog}
    </Page>
  );
}
