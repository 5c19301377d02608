# Untested: these containers have not been run. docs/deploying.md says how to start them.
# Three nodes of Apache ZooKeeper, a gateway and three example servers.
name: usher

x-zookeeper: &zookeeper
  image: zookeeper:3.9
  restart: unless-stopped

x-ensemble: &ensemble
  ZOO_SERVERS: server.1=zk1:2888:3888;2181 server.2=zk2:2888:3888;2181 server.3=zk3:2888:3888;2181
  ZOO_AUTOPURGE_PURGEINTERVAL: "1"

x-registry: &registry
  USHER_ZK: zk1:2181,zk2:2181,zk3:2181

services:
  zk1:
    <<: *zookeeper
    environment: {<<: *ensemble, ZOO_MY_ID: "1"}
    volumes: [zk1-data:/data, zk1-log:/datalog]
  zk2:
    <<: *zookeeper
    environment: {<<: *ensemble, ZOO_MY_ID: "2"}
    volumes: [zk2-data:/data, zk2-log:/datalog]
  zk3:
    <<: *zookeeper
    environment: {<<: *ensemble, ZOO_MY_ID: "3"}
    volumes: [zk3-data:/data, zk3-log:/datalog]

  # Neither of these needs depends_on: they connect when ZooKeeper answers.
  gateway:
    build: {context: ../.., dockerfile: examples/deploy/Dockerfile, target: usher}
    command: [gateway, --admin, ":9901"]
    environment:
      <<: *registry
      USHER_ADMIN_TOKEN: ${USHER_ADMIN_TOKEN:?set it to a long random string}
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9901:9901"]
    volumes: [gateway-state:/var/lib/usher]
    restart: unless-stopped
    stop_grace_period: 40s
  greeter:
    build: {context: ../.., dockerfile: examples/deploy/Dockerfile, target: greeter}
    command: [-listen, ":50051"]
    environment: *registry
    deploy: {replicas: 3}
    restart: unless-stopped
    stop_grace_period: 40s

volumes:
  zk1-data:
  zk1-log:
  zk2-data:
  zk2-log:
  zk3-data:
  zk3-log:
  gateway-state:
