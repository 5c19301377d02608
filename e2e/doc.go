// Package e2e holds the tests that run usher and the examples as separate
// processes. They use the embedded server, or the ZooKeeper named by
// USHER_TEST_ZK.
package e2e
