package coord

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/usherlb/usher/zoo"
)

// ErrLocked means that another contender holds the lock or is queued for it.
var ErrLocked = errors.New("coord: the lock is taken")

// lockType is a kind of contender, identified by the marker before its sequence number.
type lockType struct {
	marker   string
	isShared bool
}

var (
	// These are Curator's markers.
	mutexLock  = lockType{marker: "lock-"}
	readLock   = lockType{marker: "__READ__", isShared: true}
	writeLock  = lockType{marker: "__WRIT__"}
	leaderLock = lockType{marker: "latch-"}
	// kazoo's markers are recognized too.
	knownLockTypes = []lockType{mutexLock, readLock, writeLock, leaderLock, {marker: "__lock__"}, {marker: "__rlock__", isShared: true}}
)

// contender is a node in a lockQueue.
type contender struct {
	name        string
	isShared    bool
	isCandidate bool
	sequence    int64 // saturatedSequence once the parent's counter has saturated
	czxid       int64 // the creating zxid; read only to break ties
}

// saturatedSequence is the value at which a parent's 32-bit counter saturates. Concurrent
// creates at that point can get negative numbers instead.
const saturatedSequence = math.MaxInt32

// deletedSequence replaces the sequence number of a contender that was deleted before its tie was broken.
const deletedSequence = -1

func parseContender(name string) (contender, bool) {
	const sequenceWidth = 10
	for _, kind := range knownLockTypes {
		markerIndex := strings.LastIndex(name, kind.marker)
		if markerIndex < 0 {
			continue
		}
		digits := name[markerIndex+len(kind.marker):]
		sequence, err := strconv.ParseInt(digits, 10, 32)
		if err != nil || len(digits) < sequenceWidth {
			continue
		}
		if sequence < 0 {
			sequence = saturatedSequence
		}
		return contender{name: name, isShared: kind.isShared, isCandidate: kind == leaderLock, sequence: sequence}, true
	}
	return contender{}, false
}

// lockQueue is the FIFO queue of ephemeral sequential nodes under a lock or an election.
type lockQueue struct {
	z    *zoo.Client
	path string
}

// sortContenders returns the contenders among names in queue order. One whose position is unknown because it was
// just deleted sorts first, so that the caller finds it missing and lists again.
func (q lockQueue) sortContenders(ctx context.Context, names []string) ([]contender, error) {
	contenders := make([]contender, 0, len(names))
	for _, name := range names {
		c, ok := parseContender(name)
		if ok && c.sequence == saturatedSequence {
			stat, found, err := q.z.Exists(ctx, path.Join(q.path, name))
			if err != nil {
				return nil, err
			}
			c.czxid = stat.Czxid
			if !found {
				c.sequence = deletedSequence
			}
		}
		if ok {
			contenders = append(contenders, c)
		}
	}
	slices.SortFunc(contenders, func(a, request contender) int {
		return cmp.Or(cmp.Compare(a.sequence, request.sequence), cmp.Compare(a.czxid, request.czxid))
	})
	return contenders, nil
}

// lockRequest is one call's request for the lock.
type lockRequest struct {
	lockType
	data          []byte
	isNonBlocking bool // fail with ErrLocked rather than wait
}

// errNodeDeleted means that another client deleted a waiter's node.
var errNodeDeleted = errors.New("the contender's node was deleted")

// acquire waits for the lock. A waiter that loses its node rejoins at the end of the queue.
func (q lockQueue) acquire(ctx context.Context, request lockRequest) (*LockHandle, error) {
	for {
		var session int64
		err := waitUntil(ctx, q.z, func(*zoo.Watches) (bool, error) {
			status, _ := q.z.Status()
			session = status.Session
			return session != 0, nil
		})
		if err != nil {
			return nil, err
		}
		lockHandle, err := q.acquireInSession(ctx, session, request)
		if !errors.Is(err, zoo.ErrSessionLost) && !errors.Is(err, errNodeDeleted) {
			return lockHandle, err
		}
	}
}

func (q lockQueue) acquireInSession(ctx context.Context, session int64, request lockRequest) (*LockHandle, error) {
	bound := zoo.InSession(ctx, session)
	node, err := q.createLockNode(bound, request)
	if err != nil {
		return nil, err
	}
	lockHandle := &LockHandle{z: q.z, session: session, node: node}
	lockHandle.token, err = q.waitForPredecessors(bound, path.Base(node), request)
	if err == nil {
		err = lockHandle.startLease(ctx)
	}
	if err != nil {
		lockHandle.unlockBestEffort(ctx)
		return nil, err
	}
	return lockHandle, nil
}

// createLockNode creates the contender's node. Its parent is a container, as in Curator, so that an
// unused lock leaves no node behind.
func (q lockQueue) createLockNode(ctx context.Context, request lockRequest) (string, error) {
	prefix := q.path + "/" + request.marker
	if len(q.path) <= 1 {
		prefix = q.path + request.marker // The root needs no second slash, and "" must stay invalid.
	}
	for {
		node, err := q.z.Create(ctx, prefix, request.data, zoo.EphemeralSequential)
		if !errors.Is(err, zoo.ErrNoNode) {
			return node, err
		}
		_, err = q.z.Create(ctx, q.path, nil, zoo.Container, zoo.WithParents())
		if err != nil && !errors.Is(err, zoo.ErrNodeExists) && !errors.Is(err, zoo.ErrUnknownOutcome) {
			return "", err
		}
	}
}

// waitForPredecessors waits until no contender ahead of name conflicts with it, and returns the fencing token: the parent's
// Pzxid. A later conflicting contender must see the deletion of name first, and so gets a greater token.
func (q lockQueue) waitForPredecessors(ctx context.Context, name string, request lockRequest) (token int64, err error) {
	err = waitUntil(ctx, q.z, func(w *zoo.Watches) (bool, error) {
		for {
			names, stat, err := q.z.Children(ctx, q.path)
			if err != nil && !errors.Is(err, zoo.ErrNoNode) {
				return false, err
			}
			contenders, err := q.sortContenders(ctx, names)
			if err != nil {
				return false, err
			}
			index := slices.IndexFunc(contenders, func(c contender) bool { return c.name == name })
			if index < 0 || contenders[index].sequence == deletedSequence {
				return false, errNodeDeleted
			}
			predecessors := slices.DeleteFunc(contenders[:index], func(c contender) bool { return c.isShared && request.isShared })
			if len(predecessors) == 0 {
				token = stat.Pzxid
				return true, nil
			}
			predecessor := predecessors[len(predecessors)-1]
			if request.isNonBlocking && predecessor.sequence != deletedSequence {
				return false, ErrLocked
			}
			_, remains, err := w.Remains(ctx, path.Join(q.path, predecessor.name))
			if remains || err != nil {
				return false, err
			}
		}
	})
	return token, err
}
