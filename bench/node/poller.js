// A hand-written relay: claim a batch with SKIP LOCKED, send all of it at once, commit.
const { Client } = require("pg");
const post = require("./post");

const LOOPS = 4; // so that claiming overlaps with sending
const BATCH = 500;
const POLL_MS = 20;

const SETUP = `
  SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
  PREPARE claim AS
  DELETE FROM hand_outbox WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM hand_outbox WHERE status = 0
      ORDER BY created_at, id LIMIT ${BATCH} FOR UPDATE SKIP LOCKED))
  RETURNING id, payload::text`;

const idle = [];
const wakeOne = () => idle.pop()?.();

async function connect(setup) {
  const client = new Client();
  await client.connect();
  await client.query(setup);
  return client;
}

async function loop(client) {
  for (;;) {
    const [, { rows }] = await client.query("BEGIN; EXECUTE claim");
    if (rows.length === BATCH) wakeOne();
    await Promise.all(rows.map((row) => post(row.id, row.payload)));
    await client.query("COMMIT");
    if (rows.length < BATCH) await new Promise((resolve) => idle.push(resolve));
  }
}

async function main() {
  (await connect("LISTEN hand_outbox")).on("notification", wakeOne);
  setInterval(wakeOne, POLL_MS);
  for (let n = 0; n < LOOPS; n++) loop(await connect(SETUP));
  console.log("ready");
}

main();
