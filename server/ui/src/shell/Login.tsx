import { Button, Center, Divider, Stack, Text, TextInput, Title } from "@mantine/core";
import { useDocumentTitle } from "@mantine/hooks";
import { type ReactNode, useState } from "react";
import { api, unwrap, useAction } from "../api/client";
import { useConfig } from "../api/queries";
import { BASE, logIn, setTokens } from "../api/session";
import { Form } from "../parts/dialogs";
import { Hint } from "../parts/Hint";
import { ErrorNotice, Notice } from "../parts/states";
import { useFields } from "../parts/useFields";
import { Brand, useProductName } from "./Brand";

export function LoginLayout({ title, hint, children }: { title: string; hint: string; children: ReactNode }) {
  useDocumentTitle(`${title} · ${useProductName()}`);
  return (
    <Center component="main" mih="100dvh" p="md">
      <Stack className="panel" w={420} p={36} gap="lg">
        <Brand size={36} />
        <div>
          <Title size="h3">{title}</Title>
          <Text c="dimmed" mt={4}>
            {hint}
          </Text>
        </div>
        {children}
      </Stack>
    </Center>
  );
}

export function LoginForm({ signOnError }: { signOnError: Error | null }) {
  const { values, text } = useFields({ name: "", password: "" });
  const login = useAction(() => logIn(values.name, values.password));
  return (
    <>
      <Form onSubmit={login.mutate}>
        <TextInput
          label="User name"
          autoComplete="username"
          autoFocus
          required
          withAsterisk={false}
          {...text("name")}
        />
        <TextInput
          label="Password"
          type="password"
          autoComplete="current-password"
          required
          withAsterisk={false}
          {...text("password")}
        />
        <ErrorNotice error={login.isIdle ? signOnError : login.error} />
        <Button type="submit" loading={login.isPending}>
          Log in
        </Button>
      </Form>
      {useConfig().data?.has_sso && (
        <>
          <Divider label="or" />
          <Button component="a" href={`${BASE}/auth/oidc/login`} variant="default">
            Use single sign-on
          </Button>
        </>
      )}
      <Hint>At its first start, the server prints a one-time password for “admin”.</Hint>
    </>
  );
}

export function PasswordForm() {
  const empty = { old_password: "", new_password: "", again: "" };
  const { values, text, set } = useFields(empty);
  const [isMismatch, setMismatch] = useState(false);
  const { again, ...body } = values;
  const changePassword = useAction(
    async () => setTokens(await unwrap(api.PUT("/auth/password", { body }))),
    ["account"],
    () => set(empty),
  );
  const submit = () => {
    setMismatch(again !== body.new_password);
    if (again === body.new_password) changePassword.mutate();
  };
  const passwordProps = { type: "password", required: true, withAsterisk: false, autoComplete: "new-password" };
  return (
    <Form onSubmit={submit}>
      <TextInput
        label="Current password"
        {...passwordProps}
        autoComplete="current-password"
        {...text("old_password")}
      />
      <TextInput
        label="New password"
        description="8 characters or more."
        minLength={8}
        {...passwordProps}
        {...text("new_password")}
      />
      <TextInput
        label="Confirm new password"
        error={isMismatch && "The passwords do not match."}
        {...passwordProps}
        {...text("again")}
      />
      <ErrorNotice error={changePassword.error} />
      {changePassword.isSuccess && (
        <Notice tone="good">Your password has been changed, and your other sessions have ended.</Notice>
      )}
      <Button type="submit" loading={changePassword.isPending}>
        Change password
      </Button>
    </Form>
  );
}
