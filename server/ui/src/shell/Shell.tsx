import {
  ActionIcon,
  AppShell,
  Burger,
  Button,
  Group,
  Menu,
  NavLink,
  Text,
  useComputedColorScheme,
  useMantineColorScheme,
} from "@mantine/core";
import { useDisclosure } from "@mantine/hooks";
import {
  type Icon,
  IconActivity,
  IconArchive,
  IconBook,
  IconCalendarTime,
  IconDatabase,
  IconGitCompare,
  IconHistory,
  IconKey,
  IconLogout,
  IconMasksTheater,
  IconMoon,
  IconPalette,
  IconRegex,
  IconRoute,
  IconSun,
  IconTable,
  IconUserCircle,
  IconUsers,
  IconWebhook,
} from "@tabler/icons-react";
import { NavLink as RouterLink, Link, Outlet } from "react-router";
import { useAccount, useConfig, useRights } from "../api/queries";
import { logOut } from "../api/session";
import { Hint } from "../parts/Hint";
import { Brand } from "./Brand";
import { Notifications } from "./Notifications";

const SECTIONS: { title: string; isForAdmins?: boolean; links: [string, string, Icon][] }[] = [
  {
    title: "Build",
    links: [
      ["Flows", "/flows", IconRoute],
      ["Connections", "/connections", IconDatabase],
      ["Policies", "/policies", IconMasksTheater],
      ["Custom formats", "/formats", IconRegex],
    ],
  },
  {
    title: "Run",
    links: [
      ["Jobs", "/jobs", IconActivity],
      ["Schedules", "/schedules", IconCalendarTime],
    ],
  },
  {
    title: "Data",
    links: [
      ["Explorer", "/explorer", IconTable],
      ["Archives", "/archives", IconArchive],
      ["Compare", "/compare", IconGitCompare],
    ],
  },
  {
    title: "Manage",
    isForAdmins: true,
    links: [
      ["Users", "/users", IconUsers],
      ["Audit log", "/audit", IconHistory],
      ["Webhooks", "/webhooks", IconWebhook],
      ["Appearance", "/appearance", IconPalette],
    ],
  },
];

function SchemeSwitch() {
  const { setColorScheme } = useMantineColorScheme();
  const nextScheme = useComputedColorScheme() === "dark" ? "light" : "dark";
  return (
    <ActionIcon
      variant="default"
      size="lg"
      bd={0}
      aria-label={`Switch to ${nextScheme} mode`}
      onClick={() => setColorScheme(nextScheme)}
    >
      {nextScheme === "dark" ? <IconMoon size={19} /> : <IconSun size={19} />}
    </ActionIcon>
  );
}

function AccountMenu() {
  const name = useAccount().data?.name;
  return (
    <Menu>
      <Menu.Target>
        <Button variant="default" bd={0} px={8} maw={220} flex="none" aria-label={name}>
          <IconUserCircle size={19} style={{ flex: "none" }} />
          <Text span inherit truncate ml="xs" visibleFrom="xs">
            {name}
          </Text>
        </Button>
      </Menu.Target>
      <Menu.Dropdown>
        <Menu.Item component={Link} to="/account" leftSection={<IconKey size={16} />}>
          Account and API tokens
        </Menu.Item>
        <Menu.Item component="a" href="/optim/docs/" target="_blank" leftSection={<IconBook size={16} />}>
          REST API
        </Menu.Item>
        <Menu.Item onClick={() => void logOut()} leftSection={<IconLogout size={16} />}>
          Log out
        </Menu.Item>
      </Menu.Dropdown>
    </Menu>
  );
}

export function Shell() {
  const [isOpen, { toggle, close }] = useDisclosure();
  const { isAdmin } = useRights();
  return (
    <AppShell header={{ height: 52 }} navbar={{ width: 196, breakpoint: "md", collapsed: { mobile: !isOpen } }}>
      <AppShell.Header>
        <a className="skip-link" href="#content">
          Skip to the content
        </a>
        <Group h="100%" px="md" gap="xs" wrap="nowrap">
          <Burger opened={isOpen} onClick={toggle} hiddenFrom="md" size="sm" aria-label="Navigation" />
          <Brand />
          <div className="fill" />
          <SchemeSwitch />
          <Notifications />
          <AccountMenu />
        </Group>
      </AppShell.Header>
      <AppShell.Navbar px="xs" className="scrolls" aria-label="Pages">
        {SECTIONS.filter((section) => isAdmin || !section.isForAdmins).map(({ title, links }) => (
          <div key={title}>
            <Text size="xs" fw={600} c="dimmed" px="sm" mt="md" mb={4}>
              {title}
            </Text>
            {links.map(([label, to, LinkIcon]) => (
              <NavLink
                key={to}
                component={RouterLink}
                to={to}
                label={label}
                onClick={close}
                py={6}
                bdrs="md"
                leftSection={<LinkIcon size={18} stroke={1.7} />}
              />
            ))}
          </div>
        ))}
        <Hint p="sm" mt="auto">
          Version {useConfig().data?.version}
        </Hint>
      </AppShell.Navbar>
      <AppShell.Main id="content" tabIndex={-1}>
        <Outlet />
      </AppShell.Main>
    </AppShell>
  );
}
