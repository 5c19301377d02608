// Responds with its process id. It has no signal handler, so SIGTERM ends it at once.
const http = require("node:http");

http.createServer((request, response) => {
  if (request.url === "/exit") process.exit(7);
  if (request.url === "/block") for (;;);
  request.resume().on("end", () => setTimeout(() => response.end(String(process.pid)), 10));
}).listen(process.env.PORT, "127.0.0.1");
