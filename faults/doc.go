// Package faults tests the guarantees of docs/failures.md. Servers and gateways run as
// processes, and faults are injected while calls are sent through the plugin and the gateways.
//
// With USHER_TEST_ZK set, each test starts a three-node Apache ZooKeeper of its
// own. Otherwise it uses the embedded server.
package faults
