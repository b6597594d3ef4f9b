import { Box, Button, CopyButton, Group, Stack, Text, TextInput } from "@mantine/core";
import { IconKey, IconPlus } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { ALL_ITEMS, api, byId, unwrap, unwrapList, useAction } from "../api/client";
import { useAccount } from "../api/queries";
import { Confirmation, Dialog, FormDialog, useDialog } from "../parts/dialogs";
import { Page, Section } from "../parts/Page";
import { QueryTable } from "../parts/PlainTable";
import { EmptyState, Notice } from "../parts/states";
import { Time } from "../parts/Time";
import { useFields } from "../parts/useFields";
import { PasswordForm } from "../shell/Login";

function TokenDialog({ onClose }: { onClose: () => void }) {
  const { values, text } = useFields({ name: "", days: "365" });
  const createToken = useAction(
    () => unwrap(api.POST("/auth/tokens", { body: { name: values.name, days: Number(values.days) } })),
    ["tokens"],
  );
  if (createToken.data) {
    return (
      <Dialog title={`API token: ${values.name}`} onClose={onClose}>
        <Stack>
          <Notice tone="warn">Copy the token now. It will not be shown again.</Notice>
          <TextInput
            label="Token"
            readOnly
            data-autofocus
            classNames={{ input: "mono" }}
            description="Send it as Authorization: Bearer TOKEN."
            value={createToken.data.token}
            onFocus={(event) => event.target.select()}
          />
          <Group justify="end" gap="xs">
            <CopyButton value={createToken.data.token}>
              {({ copied, copy }) => (
                <Button variant="default" onClick={copy}>
                  {copied ? "Copied" : "Copy"}
                </Button>
              )}
            </CopyButton>
            <Button onClick={onClose}>Done</Button>
          </Group>
        </Stack>
      </Dialog>
    );
  }
  return (
    <FormDialog title="Create an API token" size="md" submitLabel="Create" action={createToken} onClose={onClose}>
      <TextInput
        label="Name"
        description="The script or system that will use the token."
        required
        data-autofocus
        {...text("name")}
      />
      <TextInput label="Days until it expires" type="number" min={1} max={65535} required {...text("days")} />
    </FormDialog>
  );
}

export function AccountPage() {
  const account = useAccount().data;
  const [open, dialog] = useDialog();
  const tokens = useQuery({
    queryKey: ["tokens"],
    queryFn: () => unwrapList(api.GET("/auth/tokens", { params: { query: ALL_ITEMS } })),
  });
  const revoke = ({ id, name }: { id: string; name: string }) =>
    open(Confirmation, {
      title: `Revoke ${name}?`,
      text: "Requests that use this token will be refused.",
      confirmLabel: "Revoke",
      onConfirm: () => api.DELETE("/auth/tokens/{id}", byId(id)),
      invalidates: ["tokens"],
    });
  return (
    <Page title="Account" hint={`You are ${account?.name}, with the role ${account?.role}.`}>
      <Section
        title="API tokens"
        actions={
          <Button size="xs" leftSection={<IconPlus size={14} />} onClick={() => open(TokenDialog, {})}>
            Create token
          </Button>
        }
      >
        <QueryTable
          label="API tokens"
          query={tokens}
          empty={
            <EmptyState
              icon={IconKey}
              title="No tokens yet"
              hint="Create one for a script or a CI pipeline. It has your role and your rights."
            />
          }
          columns={[
            { title: "Name", cell: (token) => <Text fw={600}>{token.name}</Text> },
            { title: "Owner", cell: (token) => token.user_name },
            { title: "Created", cell: (token) => <Time at={token.created_at} /> },
            { title: "Expires", cell: (token) => <Time at={token.expires_at} /> },
            {
              title: "",
              cell: (token) => (
                <Button size="xs" variant="default" onClick={() => revoke(token)}>
                  Revoke
                </Button>
              ),
            },
          ]}
        />
      </Section>
      {account?.has_password && (
        <Section title="Password">
          <Box p="md" maw={420}>
            <PasswordForm />
          </Box>
        </Section>
      )}
      {dialog}
    </Page>
  );
}
