// The sender that all peers in Node share: undici's lowest interface, on kept connections.
const { Pool } = require("undici");

const url = new URL(process.env.RECEIVER);
const pool = new Pool(url.origin, { connections: 64 });

module.exports = (id, body) =>
  new Promise((resolve, reject) => {
    let status;
    const headers = ["content-type", "application/json", "idempotency-key", id];
    pool.dispatch(
      { method: "POST", path: url.pathname, headers, body },
      {
        onRequestStart() {},
        onResponseStart(_, code) {
          status = code;
        },
        onResponseData() {},
        onResponseEnd: () => (status < 300 ? resolve() : reject(new Error(`HTTP ${status}`))),
        onResponseError: (_, error) => reject(error),
      },
    );
  });
