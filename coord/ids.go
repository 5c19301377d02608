package coord

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/usherlb/usher/zoo"
)

const (
	// idsPerWrite is the number of ids per ZooKeeper transaction. It is part of the stored
	// format: a smaller value would repeat ids.
	idsPerWrite = 4096
	idsFormat   = "usher-ids/1"
)

// IDs generates unique, increasing, positive ids, with gaps between them. It is safe for concurrent use.
//
// An id derives from the zxid of a write to the node, so it costs one write, and concurrent clients never retry.
type IDs struct {
	z         *zoo.Client
	path      string
	blockSize int64
	minZxid   atomic.Int64 // the zxid of an earlier reservation, or 0

	mu        *semaphore.Weighted // a cancellable mutex that guards next and end
	next, end int64
}

// NewIDs returns the id generator at path. With a blockSize above 1, one write reserves that many ids, up to
// 4,096; they then increase for this IDs, but not across several. Clients of one path may use different block
// sizes.
func NewIDs(z *zoo.Client, path string, blockSize int) *IDs {
	return &IDs{z: z, path: path, blockSize: int64(min(blockSize, idsPerWrite)), mu: semaphore.NewWeighted(1)}
}

// Next returns a new id. Without blocks, it is above every id that any client
// got for this path before the call.
func (s *IDs) Next(ctx context.Context) (int64, error) {
	id, err := s.nextID(ctx)
	if err != nil {
		return 0, fmt.Errorf("coord: next id of %q: %w", s.path, err)
	}
	return id, nil
}

func (s *IDs) nextID(ctx context.Context) (int64, error) {
	if s.blockSize <= 1 {
		return s.reserve(ctx)
	}
	if err := s.mu.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer s.mu.Release(1)
	if s.next == s.end {
		first, err := s.reserve(ctx)
		if err != nil {
			return 0, err
		}
		s.next, s.end = first, first+s.blockSize
	}
	s.next++
	return s.next - 1, nil
}

// reserve returns the first of idsPerWrite ids that no other client has.
func (s *IDs) reserve(ctx context.Context) (int64, error) {
	minZxid := s.minZxid.Load()
	for prepared := minZxid != 0; ; prepared = false {
		if !prepared {
			if err := s.prepareNode(ctx); err != nil {
				return 0, err
			}
		}
		stat, err := s.z.Set(ctx, s.path, []byte(idsFormat), zoo.AnyVersion)
		if errors.Is(err, zoo.ErrNoNode) {
			continue
		}
		if err != nil {
			return 0, err
		}
		first, err := getFirstID(stat.Mzxid, minZxid)
		if err == nil {
			s.minZxid.CompareAndSwap(minZxid, stat.Mzxid)
		}
		return first, err
	}
}

// prepareNode creates the node if it is missing. It fails if the node holds data that a write would overwrite.
func (s *IDs) prepareNode(ctx context.Context) error {
	data, _, err := getLatest(ctx, s.z, s.path)
	if errors.Is(err, zoo.ErrNoNode) {
		return ensureNode(ctx, s.z, s.path)
	}
	if len(data) > 0 && string(data) != idsFormat {
		return errors.New("the node holds other data")
	}
	return err
}

// getFirstID returns the first id for the write zxid, which was sent after the write minZxid.
func getFirstID(zxid, minZxid int64) (int64, error) {
	switch {
	case zxid <= minZxid:
		return 0, errors.New("ZooKeeper has lost data, so ids could repeat")
	case zxid >= math.MaxInt64/idsPerWrite:
		return 0, errors.New("the id range is exhausted: the ensemble has had too many elections")
	}
	return zxid * idsPerWrite, nil
}
