// The lists that several pages share.

import { skipToken, useQuery } from "@tanstack/react-query";
import { ALL, api, byId, type Loaded, resources, result, type Schemas } from "./client";
import type { Policy } from "./engine";

export const useConfig = () =>
  useQuery({ queryKey: ["config"], queryFn: () => result(api.GET("/config")), staleTime: Infinity });

export const useAccount = () =>
  useQuery({ queryKey: ["account"], queryFn: () => result(api.GET("/auth/userinfo")), staleTime: Infinity });

/** What to offer. The server decides what is allowed. */
export function useRights() {
  const account = useAccount().data;
  const isAdmin = account?.role === "admin";
  const canEdit = isAdmin || account?.role === "editor";
  return {
    isAdmin,
    canEdit,
    canReadRows: account?.rights.includes("read_source") ?? false,
    canChange: (item: { user_id: string }) => isAdmin || (canEdit && item.user_id === account?.sub),
  };
}

export type Connection = Schemas["ConnectionProfile"];
const loadConnections = async (): Promise<Connection[]> =>
  (await result(api.GET("/connprofiles"))).infos
    .map((info) => info.connection)
    .sort((a, b) => a.name.localeCompare(b.name));
export const useConnections = () => useQuery({ queryKey: ["connections"], queryFn: loadConnections });

const loadFlows = () => resources(api.GET("/flow/savedlist", { params: { query: ALL } }));
export type ListedFlow = Loaded<typeof loadFlows>[number];
export const useFlows = () => useQuery({ queryKey: ["flows"], queryFn: loadFlows });

export const useSavedFlow = (id: string | undefined) =>
  useQuery({
    queryKey: ["flows", id],
    queryFn: id ? () => result(api.GET("/flow/{id}", byId(id))) : skipToken,
    gcTime: 0,
  });

const loadFormats = async () => (await result(api.GET("/masking/format"))).formats;
export type StoredFormat = Loaded<typeof loadFormats>[number];
export const useFormats = () => useQuery({ queryKey: ["formats"], queryFn: loadFormats });

const loadPolicies = async () => (await result(api.GET("/masking/descriptors"))) as Policy[];
export const usePolicies = () => useQuery({ queryKey: ["policies"], queryFn: loadPolicies, staleTime: Infinity });

const loadArchives = () => resources(api.GET("/file/savedlist", { params: { query: ALL } }));
export type Output = Loaded<typeof loadArchives>[number];
export const useArchives = () => useQuery({ queryKey: ["archives"], queryFn: loadArchives });

const loadExtracts = () => resources(api.GET("/extract/savedlist", { params: { query: ALL } }));
export const useExtracts = () => useQuery({ queryKey: ["extracts"], queryFn: loadExtracts });

const loadCollections = () => resources(api.GET("/file/collections", { params: { query: ALL } }));
export const useCollections = () => useQuery({ queryKey: ["collections"], queryFn: loadCollections });
