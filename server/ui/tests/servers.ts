import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

export const PASSWORD = "a long enough password";
const POSTGRES = new URL(process.env.VEILFLOW_TEST_POSTGRES ?? "");
const MARIADB = new URL(process.env.VEILFLOW_TEST_MARIADB ?? "");

const propertiesOf = (type: string, { hostname, port, username, password }: URL) => ({
  type,
  host: hostname,
  port,
  username,
  password,
  database: `ui_${randomBytes(4).toString("hex")}`,
});

function psql(database: string, input: string) {
  const options = ["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set=ON_ERROR_STOP=1"];
  return execFileSync("psql", [...options, new URL(`/${database}`, POSTGRES).href], { input, encoding: "utf8" }).trim();
}

export class Database {
  readonly properties = propertiesOf("postgresql", POSTGRES);

  constructor(script = "") {
    psql("postgres", `CREATE DATABASE ${this.properties.database}`);
    this.sql(script);
  }

  sql(script: string) {
    return psql(this.properties.database, script);
  }
}

function mariadb(database: string, input: string) {
  const options = ["--no-defaults", "--batch", "--raw", "--skip-column-names", `--user=${MARIADB.username}`];
  const address = [`--host=${MARIADB.hostname}`, `--port=${MARIADB.port}`, `--password=${MARIADB.password}`];
  return execFileSync("mariadb", [...options, ...address, database], { input, encoding: "utf8" }).trim();
}

export class MariaDatabase {
  readonly properties = propertiesOf("mariadb", MARIADB);

  constructor(script = "") {
    mariadb("mysql", `CREATE DATABASE ${this.properties.database}`);
    this.sql(script);
  }

  sql(script: string) {
    return mariadb(this.properties.database, script);
  }
}

export function pagila() {
  const include = (part: string) => `\\i '${process.env.VEILFLOW_SAMPLES}/pagila/pagila-${part}.sql'\n`;
  return new Database(include("schema") + include("data"));
}

export const shop = () =>
  new Database(`
  CREATE TABLE customer (id int PRIMARY KEY, email text, country text, code text, referrer int REFERENCES customer);
  CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customer, placed date, total numeric(8, 2));
  CREATE TABLE note (id int PRIMARY KEY, order_no int);
  INSERT INTO customer SELECT n, 'user' || n || '@example.com', (ARRAY['PT', 'DE'])[n % 2 + 1], 'AB-' || 1000 + n FROM generate_series(1, 20) n;
  INSERT INTO orders SELECT n, n % 20 + 1, date '2024-01-01' + n, n * 1.5 FROM generate_series(1, 100) n;
  INSERT INTO note SELECT n, n FROM generate_series(1, 10) n;
  ANALYZE`);

/** A server with no state, on a free port. */
export class Server {
  url = "";
  output = "";
  refreshToken = "";
  private token = "";
  readonly data = mkdtempSync(join(tmpdir(), "veilflow-ui-"));
  private process?: ChildProcess;

  /** If `password` is empty, the server prints a one-time password. */
  async start(password: string, address = "127.0.0.1:0") {
    const child = spawn(
      process.env.VEILFLOW_BINARY ?? "",
      ["serve", "--listen", address, "--data", this.data, "--min-free", "100M"],
      {
        env: { ...process.env, VEILFLOW_ADMIN_PASSWORD: password },
        stdio: ["ignore", "ignore", "pipe"],
      },
    );
    this.process = child;
    this.url = await new Promise((resolve, reject) => {
      child.once("exit", () => reject(new Error(`the server has stopped: ${this.output}`)));
      child.stderr.on("data", (chunk) => {
        this.output += chunk;
        const url = /(http:\/\/127\.0\.0\.1:\d+)\D/.exec(this.output)?.[1];
        if (url) resolve(url);
      });
    });
  }

  private async kill() {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
  }

  async stop() {
    await this.kill();
    rmSync(this.data, { recursive: true });
  }

  /** Logs in as the admin. */
  async logIn() {
    const body = new URLSearchParams({ username: "admin", password: PASSWORD });
    const { requestObj } = await (await fetch(`${this.url}/optim/v1/auth/token`, { method: "POST", body })).json();
    this.token = requestObj.access_token;
    this.refreshToken = requestObj.refresh_token;
  }

  /** Kills the server, and starts it again with the same state and address. */
  async restart() {
    await this.kill();
    this.output = "";
    await this.start(PASSWORD, new URL(this.url).host);
  }

  post(path: string, body: unknown = {}) {
    return this.call("POST", path, body);
  }

  async call(method: string, path: string, body?: unknown) {
    const response = await fetch(`${this.url}/optim/v1/${path}`, {
      method,
      headers: { Authorization: `Bearer ${this.token}` },
      body: JSON.stringify(body),
    });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return (await response.json()).requestObj;
  }

  /** Saves a flow, and returns its id. */
  async addFlow(name: string, text: string): Promise<string> {
    return (await this.post("flow", { name, text })).id;
  }

  /** Queues a run, and returns its id. */
  async submit(flowId: string, task = "run"): Promise<string> {
    return (await this.post(`flow/submit/${flowId}?task=${task}`)).submissionId;
  }

  /** Runs a flow to its end, and returns the run's id. */
  async run(flowId: string, task = "run") {
    const id = await this.submit(flowId, task);
    while (!(await this.call("GET", `job/spark/${id}`)).end_time) await setTimeout(100);
    return id;
  }

  async connect(name: string, { properties }: { properties: Record<string, string> }) {
    await this.post("connprofiles", { connection: { name, properties, shared: true } });
  }
}
