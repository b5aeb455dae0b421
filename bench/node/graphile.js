// graphile-worker, with the local queue and the batching that its performance guide advises.
const { Logger, run } = require("graphile-worker");
const post = require("./post");

const logger = new Logger(() => (level, message) => level === "error" && console.error(message));

run({
  logger,
  noHandleSignals: true,
  taskList: { post: (payload, { job }) => post(job.id, JSON.stringify(payload)) },
  preset: {
    worker: {
      concurrentJobs: 64,
      maxPoolSize: 10,
      localQueue: { size: 1000 },
      completeJobBatchDelay: 50,
      failJobBatchDelay: 50,
    },
  },
}).then(() => console.log("ready"));
