import { Group, NativeSelect } from "@mantine/core";
import { splitLocation } from "../connections/connectionTypes";
import { DUMP_EXTENSION } from "./locations";
import type { Endpoint } from "./model";

const DUMP = "dump";
const FORMATS = [
  { value: "", label: "By file extension, or else Parquet" },
  ...["parquet", "csv", "tsv", "jsonl", "json", "arrow", "delta"],
  { value: DUMP, label: "SQL dump" },
];
const DUMP_COMPRESSIONS = [
  { value: ".sql.gz", label: "gzip" },
  { value: ".sql.zst", label: "zstd" },
  { value: ".sql", label: "None" },
];

/** Chooses a file target's format. A flow marks a dump and its compression by the path's extension alone. */
export function FileFormatInputs({ target, onChange }: { target: Endpoint; onChange: (changes: Endpoint) => void }) {
  const [name, path] = splitLocation(target.url);
  const dumpExtension = DUMP_EXTENSION.exec(path)?.[0];
  const stem = path.replace(DUMP_EXTENSION, "");
  const dumpUrl = (extension: string) => `${name}/${stem.replace(/(^|\/)$/, "$1dump-{run}")}${extension}`;
  const setFormat = (format: string) =>
    onChange(format === DUMP ? { url: dumpUrl(".sql.gz") } : { url: stem ? `${name}/${stem}` : name, format });
  return (
    <Group grow align="start">
      <NativeSelect
        label="Format"
        data={FORMATS}
        description={dumpExtension && "One file, which the database's own client restores."}
        value={dumpExtension ? DUMP : String(target.format ?? "")}
        onChange={(event) => setFormat(event.target.value)}
      />
      {dumpExtension && (
        <NativeSelect
          label="Compression"
          data={DUMP_COMPRESSIONS}
          value={dumpExtension}
          onChange={(event) => onChange({ url: dumpUrl(event.target.value) })}
        />
      )}
    </Group>
  );
}
