// Answers 202 at once, then reads the upload. GET returns the byte count of the last upload that ended.
// Arguments: the protocol ("http" or "h2c"). The listening socket is descriptor 3.
import http from "node:http";
import http2 from "node:http2";

let lastByteCount = "none";

function handleRequest(request, response) {
  if (request.method === "GET") {
    response.end(lastByteCount);
    return;
  }
  let byteCount = 0;
  request.on("data", (chunk) => {
    byteCount += chunk.length;
  });
  request.on("end", () => {
    lastByteCount = String(byteCount);
  });
  response.statusCode = 202;
  response.end("accepted");
}

const module = process.argv[2] === "h2c" ? http2 : http;
module.createServer(handleRequest).listen({ fd: 3 });
