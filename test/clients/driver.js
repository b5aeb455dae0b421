// pg's side of test_drivers.py.

const readline = require("node:readline");
const pg = require("pg");

function native(parameter) {
  if (parameter?.uuid) return parameter.uuid;
  if (parameter?.json) return JSON.parse(parameter.json);
  if (parameter?.seconds !== undefined) return parameter.seconds;
  return parameter;
}

async function main() {
  const db = new pg.Client({ connectionString: process.env.DATABASE_URL });
  await db.connect();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [text, ...parameters] = JSON.parse(line);
    const answer = await db.query({ text, values: parameters.map(native), rowMode: "array" }).then(
      ({ rows }) => ({ value: rows[0]?.[0] }),
      (error) => ({ error: error.message }),
    );
    console.log(JSON.stringify(answer));
  }
  await db.end();
}

main();
