// A listener. For each number on its input, it answers once it has heard so many different ids.
const readline = require("node:readline");
const { Client } = require("pg");

const heard = new Set();
let expected = Infinity;

function answerIfComplete() {
  if (heard.size < expected) return;
  console.log(heard.size);
  heard.clear();
  expected = Infinity;
}

async function main() {
  const client = new Client();
  client.on("notification", ({ payload }) => {
    heard.add(JSON.parse(payload).id);
    answerIfComplete();
  });
  await client.connect();
  await client.query("LISTEN orders");
  console.log("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    expected = Number(line);
    answerIfComplete();
  }
}

main();
