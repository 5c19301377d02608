// Serves /test.Server/GetPID, whose response is a google.protobuf.StringValue.
const http2 = require("node:http2");

const pid = Buffer.from(String(process.pid));
const message = Buffer.concat([Buffer.from([0, 0, 0, 0, pid.length + 2, 0x0a, pid.length]), pid]);
const responseHeaders = { ":status": 200, "content-type": "application/grpc" };

http2.createServer().on("stream", (stream, headers) => {
  stream.on("error", () => {}).resume();
  if (headers[":path"] !== "/test.Server/GetPID") {
    stream.respond({ ...responseHeaders, "grpc-status": 12 }, { endStream: true });
    return;
  }
  setTimeout(() => {
    if (stream.destroyed) return;
    stream.respond(responseHeaders, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": 0 }));
    stream.end(message);
  }, 10);
}).listen(process.env.PORT, "127.0.0.1");
