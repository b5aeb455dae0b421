// Six steps as a DBOS workflow: local writes, or POSTs if there is a RECEIVER.
// Each line of input is "count concurrency"; the answer is each workflow's milliseconds.
const readline = require("node:readline");
const { DBOS } = require("@dbos-inc/dbos-sdk");
const { Pool } = require("pg");

const STEPS = 6;
const { PGUSER, PGPASSWORD, PGHOST, PGPORT, PGDATABASE, RECEIVER } = process.env;

// A plain step, which is faster than a data source's transaction but may run twice.  Its commit
// need not wait, since the checkpoint that follows is later in the same WAL.
const pool = new Pool({ max: 16, options: "-c synchronous_commit=off" });
const write = (data) => pool.query({ name: "step", text: "SELECT step($1)", values: [data] });
const post = RECEIVER && require("./post");

const six = DBOS.registerWorkflow(
  async (data) => {
    for (let step = 1; step <= STEPS; step++) {
      const act = async () => {
        await (post ? post(`${data.order_id}/${step}`, JSON.stringify(data)) : write(data));
      };
      await DBOS.runStep(act, { name: `step_${step}` });
    }
  },
  { name: "six" },
);

async function runAll(count, concurrency) {
  const milliseconds = [];
  let next = 0;
  const lane = async () => {
    while (next < count) {
      const start = performance.now();
      await six({ order_id: next++ });
      milliseconds.push(performance.now() - start);
    }
  };
  await Promise.all(Array.from({ length: concurrency }, lane));
  return milliseconds;
}

async function main() {
  DBOS.setConfig({
    name: "bench",
    systemDatabaseUrl: `postgresql://${PGUSER}:${PGPASSWORD}@localhost:${PGPORT}/${PGDATABASE}?host=${PGHOST}`,
    systemDatabasePoolSize: 32,
    runAdminServer: false,
    enableOTLP: false,
    logLevel: "error",
  });
  await DBOS.launch();
  console.log("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await runAll(...line.split(" ").map(Number))));
  }
}

main();
