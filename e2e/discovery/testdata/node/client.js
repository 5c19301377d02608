// Calls xds:///greeter in a loop, and prints the server's address or the error of each call.
import { setTimeout } from "node:timers/promises";
import grpc from "@grpc/grpc-js";
import { register } from "@grpc/grpc-js-xds";
import { loadSync } from "@grpc/proto-loader";

register();
const { greeter } = grpc.loadPackageDefinition(loadSync(process.argv[2]));
const client = new greeter.Greeter("xds:///greeter", grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
metadata.set("x-user", "alice");
for (;;) {
  const { promise, resolve } = Promise.withResolvers();
  client.sayHello({}, metadata, (error, reply) => resolve(error ? `error ${error.message}` : `server ${reply.server}`));
  console.log(await promise);
  await setTimeout(5);
}
