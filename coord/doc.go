// Package coord coordinates processes through ZooKeeper: locks, leader election,
// configuration, group membership, queues, barriers, ids and two-phase commit.
//
// Every recipe runs on a [zoo.Client], which it may share with the registry, and stays correct across lost
// replies, lost connections and expired sessions. Constructors take an absolute znode path and do no I/O,
// so an invalid path fails the first call. Give each recipe its own path.
package coord
