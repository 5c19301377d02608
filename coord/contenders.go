package coord

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/usherlb/usher/zoo"
)

// GetDefaultID returns HOST:PID, which identifies this process as a contender for a lock.
func GetDefaultID() string { return getProcessID() }

var getProcessID = sync.OnceValue(func() string {
	host, _ := os.Hostname() // The process id is useful without it.
	return fmt.Sprintf("%s:%d", host, os.Getpid())
})

// Contender is a lock holder, a leader, or a waiter for either role.
type Contender struct {
	// ID is the data of its znode: a candidate's id, or HOST:PID for this package's locks.
	ID string
	// Node is the name of its znode.
	Node string
	// Session is the ZooKeeper session that owns the znode.
	Session int64
	// Created is the creation time of its znode, by the server's clock.
	Created time.Time
	// IsShared is true for a reader.
	IsShared bool
	// IsCandidate is true in an election.
	IsCandidate bool
	// IsHolder is true if no earlier contender excludes it.
	IsHolder bool
}

// ListContenders returns the contenders for the lock or election at path in order of arrival,
// including Curator's and kazoo's. It is for display: only a [LockHandle] or a [Term] grants exclusion.
func ListContenders(ctx context.Context, z *zoo.Client, path string) ([]Contender, error) {
	var names []string
	err := readLatest(ctx, z, path, func() (err error) {
		names, _, err = z.Children(ctx, path)
		return err
	})
	if err != nil {
		return nil, ignoreNoNode(err)
	}
	ordered, err := lockQueue{z, path}.sortContenders(ctx, names)
	if err != nil {
		return nil, err
	}
	names = names[:0]
	for _, c := range ordered {
		names = append(names, c.name)
	}
	nodes, err := getChildren(ctx, z, path, names)
	if err != nil {
		return nil, err
	}
	var contenders []Contender
	areAllShared := true
	for i, node := range nodes {
		if node.Err != nil { // It was deleted after the listing.
			continue
		}
		areAllShared = areAllShared && ordered[i].isShared
		contenders = append(contenders, Contender{
			ID: string(node.Data), Node: node.Name, Session: node.Stat.EphemeralOwner, Created: node.Stat.Created,
			IsShared: ordered[i].isShared, IsCandidate: ordered[i].isCandidate, IsHolder: len(contenders) == 0 || areAllShared,
		})
	}
	return contenders, nil
}
