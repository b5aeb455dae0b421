import { on } from "node:events";
import { setTimeout } from "node:timers/promises";
import pg from "pg";

/** @typedef {{ id: number, title: string, hours: number }} Task */

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on("error", (error) => console.error(`idle connection lost: ${error.message}`));

/**
 * @template T
 * @param {(db: pg.PoolClient) => Promise<T>} work
 */
async function transaction(work) {
  const db = await pool.connect();
  const ignore = () => {}; // A lost connection fails the query as well.
  db.on("error", ignore);
  try {
    await db.query("BEGIN");
    const result = await work(db);
    await db.query("COMMIT");
    db.off("error", ignore).release();
    return result;
  } catch (error) {
    db.release(true); // Closing the connection rolls back.
    throw error;
  }
}

/**
 * Commits a task, its event and its saga together, and prints how the saga ends.
 * @param {string} title
 * @param {number} hours
 */
async function create(title, hours) {
  const saga = await transaction(async (db) => {
    const insert = "INSERT INTO task (title, hours) VALUES ($1, $2) RETURNING id";
    const { id } = (await db.query(insert, [title, hours])).rows[0];
    const task = { id: Number(id), title, hours };
    await db.query("SELECT outbox.publish('task.created', $1, key => $2)", [task, id]);
    return (await db.query("SELECT saga.start('plan_task', $1) AS id", [task])).rows[0].id;
  });
  console.log((await pool.query("SELECT saga.wait($1) AS status", [saga])).rows[0].status);
}

/**
 * Notes a batch of events, in the transaction that acknowledges them. False if there were none.
 * @param {pg.PoolClient} db
 */
async function consume(db) {
  /** @type {pg.QueryResult<{ id: string, payload: Task }>} */
  const { rows } = await db.query("SELECT id, payload FROM outbox.poll('activity')");
  for (const { id, payload } of rows) {
    const once = await db.query("SELECT inbox.once($1, 'activity') AS new", [id]);
    // It is not new after outbox.replay().
    if (once.rows[0].new) {
      await db.query("INSERT INTO activity VALUES ($1, $2)", [payload.id, payload.title]);
    }
  }
  await db.query("SELECT outbox.ack('activity', $1)", [rows.map(({ id }) => id)]);
  return rows.length > 0;
}

/**
 * Consumes on each notification, until the connection is lost. A notification is only a bell:
 * the events wait in their subscription, so those that rang unheard come first.
 */
async function listen() {
  // LISTEN needs a session of its own, which PgBouncer in transaction mode does not give.
  const connectionString = process.env.DIRECT_URL ?? process.env.DATABASE_URL;
  const listener = new pg.Client({ connectionString, keepAlive: true });
  const notifications = on(listener, "notification"); // Its next() throws on an "error" event.
  listener.on("error", () => {}); // Which may come more than once.
  try {
    await listener.connect();
    await listener.query("LISTEN tasks");
    for (;;) {
      while (await transaction(consume));
      await notifications.next();
    }
  } finally {
    await listener.end();
  }
}

/**
 * Answers a saga's command. The barrier holds back one that is repeated or late.
 * @param {pg.PoolClient} db
 */
async function participate(db) {
  const poll = "SELECT to_jsonb(m) AS command FROM outbox.poll('calendar', 1, wait => '10 s') m";
  for (const { command } of (await db.query(poll)).rows) {
    let { run, reply } = (await db.query("SELECT * FROM saga.admit($1)", [command])).rows[0];
    if (run) {
      const { ok, data } = await carryOut(db, command.topic, command.payload);
      const record = "SELECT saga.record($1, $2, $3) AS reply";
      reply = (await db.query(record, [command, ok, data])).rows[0].reply;
    }
    const token = command.attributes.sagatoken;
    await db.query("SELECT saga.reply($1, $2, $3)", [token, reply.ok, JSON.stringify(reply.data)]);
  }
}

/**
 * @param {pg.PoolClient} db
 * @param {string} topic
 * @param {Task} task
 */
async function carryOut(db, topic, task) {
  if (topic === "calendar.release") {
    await db.query("DELETE FROM booking WHERE task_id = $1", [task.id]);
  } else if (task.hours > 8) {
    return { ok: false, data: { error: "longer than a day" } };
  } else {
    await db.query("INSERT INTO booking VALUES ($1, $2)", [task.id, task.hours]);
  }
  return { ok: true, data: {} };
}

/** @param {() => Promise<void>} work */
async function forever(work) {
  for (;;) {
    try {
      await work();
    } catch (error) {
      console.error(`trying again: ${error}`);
      await setTimeout(1000);
    }
  }
}

const [mode, title, hours] = process.argv.slice(2);
if (mode === "create" && title && hours) {
  await create(title, Number(hours));
  await pool.end();
} else if (mode === "consume") {
  await forever(listen);
} else if (mode === "participate") {
  await forever(() => transaction(participate));
} else {
  console.error("usage: node tasks.js create TITLE HOURS | consume | participate");
  process.exitCode = 2;
}
