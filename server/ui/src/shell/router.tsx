import { Button } from "@mantine/core";
import { IconAlertTriangle, IconMapOff } from "@tabler/icons-react";
import { createBrowserRouter, Link, Navigate, useRouteError } from "react-router";
import { AccountPage } from "../admin/AccountPage";
import { AppearancePage } from "../admin/AppearancePage";
import { AuditPage } from "../admin/AuditPage";
import { UsersPage } from "../admin/UsersPage";
import { WebhooksPage } from "../admin/WebhooksPage";
import { ConnectionsPage } from "../connections/ConnectionsPage";
import { ArchivesPage } from "../explorer/ArchivesPage";
import { ComparePage } from "../explorer/ComparePage";
import { ExplorerPage } from "../explorer/ExplorerPage";
import { FlowsPage } from "../flows/FlowsPage";
import { JobsPage } from "../jobs/JobsPage";
import { RunPage } from "../jobs/RunPage";
import { SchedulesPage } from "../jobs/SchedulesPage";
import { FormatsPage } from "../masking/FormatsPage";
import { PoliciesPage } from "../masking/PoliciesPage";
import { Page } from "../parts/Page";
import { EmptyState, Loading } from "../parts/states";
import { Shell } from "./Shell";

function NotFoundPage() {
  return (
    <Page title="Not found">
      <EmptyState icon={IconMapOff} title="There is no such page" hint="Check the address, or start from your flows.">
        <Button component={Link} to="/flows">
          Go to flows
        </Button>
      </EmptyState>
    </Page>
  );
}

function ErrorPage() {
  return (
    <Page title="Something went wrong">
      <EmptyState icon={IconAlertTriangle} title="This page could not be shown" hint={String(useRouteError())}>
        <Button onClick={() => location.reload()}>Reload</Button>
      </EmptyState>
    </Page>
  );
}

const pages = [
  { index: true, element: <Navigate to="/flows" replace /> },
  { path: "flows", Component: FlowsPage },
  // The builder is loaded lazily, because its canvas and YAML editor make up half of the bundle.
  { path: "flows/:id", lazy: async () => ({ Component: (await import("../flows/BuilderPage")).BuilderPage }) },
  { path: "connections", Component: ConnectionsPage },
  { path: "policies", Component: PoliciesPage },
  { path: "formats", Component: FormatsPage },
  { path: "jobs", Component: JobsPage },
  { path: "jobs/:id", Component: RunPage },
  { path: "schedules", Component: SchedulesPage },
  { path: "explorer", Component: ExplorerPage },
  { path: "archives", Component: ArchivesPage },
  { path: "compare", Component: ComparePage },
  { path: "account", Component: AccountPage },
  { path: "users", Component: UsersPage },
  { path: "webhooks", Component: WebhooksPage },
  { path: "audit", Component: AuditPage },
  { path: "appearance", Component: AppearancePage },
  { path: "*", Component: NotFoundPage },
];

export const router = createBrowserRouter([
  { Component: Shell, HydrateFallback: Loading, children: [{ ErrorBoundary: ErrorPage, children: pages }] },
]);
