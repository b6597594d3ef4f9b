// Queries that several pages share.

import { skipToken, useQuery } from "@tanstack/react-query";
import { ALL_ITEMS, api, byId, type ResultOf, type Schemas, unwrap, unwrapList } from "./client";
import type { ConnectionType, Policy } from "./engine";

export const useConfig = () =>
  useQuery({ queryKey: ["config"], queryFn: () => unwrap(api.GET("/config")), staleTime: Infinity });

export const useAccount = () =>
  useQuery({ queryKey: ["account"], queryFn: () => unwrap(api.GET("/auth/userinfo")), staleTime: Infinity });

/** Determines which actions the UI offers. The server enforces the permissions. */
export function useRights() {
  const account = useAccount().data;
  const isAdmin = account?.role === "admin";
  const canEdit = isAdmin || account?.role === "editor";
  return {
    isAdmin,
    canEdit,
    canReadRows: account?.rights.includes("read_source") ?? false,
    canUseKey: account?.rights.includes("use_key") ?? false,
    canChange: (item: { user_id: string }) => isAdmin || (canEdit && item.user_id === account?.sub),
  };
}

export type Connection = Schemas["ConnectionProfile"];
export const loadConnections = async (): Promise<Connection[]> =>
  (await unwrap(api.GET("/connprofiles"))).infos
    .map((info) => info.connection)
    .sort((a, b) => a.name.localeCompare(b.name));
export const connectionsQuery = { queryKey: ["connections"], queryFn: loadConnections };
export const useConnections = () => useQuery(connectionsQuery);

const loadConnectionTypes = async () =>
  ((await unwrap(api.GET("/connection-types"))).types as unknown as ConnectionType[]).sort((a, b) =>
    a.label.localeCompare(b.label),
  );
export const useConnectionTypes = () =>
  useQuery({ queryKey: ["connection-types"], queryFn: loadConnectionTypes, staleTime: Infinity });

const loadFlows = () => unwrapList(api.GET("/flow/savedlist", { params: { query: ALL_ITEMS } }));
export type ListedFlow = ResultOf<typeof loadFlows>[number];
export const useFlows = () => useQuery({ queryKey: ["flows"], queryFn: loadFlows });

export const loadSavedFlow = (id: string) => unwrap(api.GET("/flow/{id}", byId(id)));
export const useSavedFlow = (id: string | undefined) =>
  useQuery({
    queryKey: ["flows", id],
    queryFn: id ? () => loadSavedFlow(id) : skipToken,
    gcTime: 0,
  });

export const loadFormats = async () => (await unwrap(api.GET("/masking/format"))).formats;
export type StoredFormat = ResultOf<typeof loadFormats>[number];
export const formatsQuery = { queryKey: ["formats"], queryFn: loadFormats };
export const useFormats = () => useQuery(formatsQuery);

const loadPolicies = async () => (await unwrap(api.GET("/masking/descriptors"))) as Policy[];
export const usePolicies = () => useQuery({ queryKey: ["policies"], queryFn: loadPolicies, staleTime: Infinity });

const loadArchives = () => unwrapList(api.GET("/file/savedlist", { params: { query: ALL_ITEMS } }));
export type FileOutput = ResultOf<typeof loadArchives>[number];
export const useArchives = () => useQuery({ queryKey: ["archives"], queryFn: loadArchives });

const loadExtracts = () => unwrapList(api.GET("/extract/savedlist", { params: { query: ALL_ITEMS } }));
export const useExtracts = () => useQuery({ queryKey: ["extracts"], queryFn: loadExtracts });

const loadCollections = () => unwrapList(api.GET("/file/collections", { params: { query: ALL_ITEMS } }));
export const useCollections = () => useQuery({ queryKey: ["collections"], queryFn: loadCollections });
