// pg-boss: large batches, fetched without a pause while they are full, and woken by NOTIFY.
const { PgBoss } = require("pg-boss");
const post = require("./post");

const options = {
  batchSize: 2000,
  localConcurrency: Number(process.env.WORKERS),
  burstWhenBatchFull: true,
  pollingIntervalSeconds: 0.5,
  notifyPollingIntervalSeconds: 0.5,
};

async function main() {
  const boss = new PgBoss({ useListenNotify: true, supervise: false, schedule: false });
  boss.on("error", console.error);
  await boss.start();
  await boss.createQueue("post", { notify: true });
  await boss.work("post", options, async (jobs) => {
    await Promise.all(jobs.map((job) => post(job.id, JSON.stringify(job.data))));
  });
  console.log("ready");
}

main();
