package coord

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/usherlb/usher/zoo"
)

// Errors of a Queue. They arrive wrapped; test them with errors.Is.
var (
	ErrFull  = errors.New("queue is full")
	ErrEmpty = errors.New("queue is empty")
)

// A queue's children are its items and two directories.
const (
	itemPrefix    = "qn-"       // Curator's name
	receiptsDir   = "/receipts" // idempotency markers, <Unix time>-<random>, one per put in flight
	claimsDir     = "/claims"   // see claimNode and deliveryState
	queueDirCount = 2
)

const (
	// maxQueueLimit keeps the list of items within the 1 MiB that Java clients read.
	maxQueueLimit = 50_000
	// receiptTTL is the age at which a receipt is assumed to belong to a dead producer.
	receiptTTL = 24 * time.Hour
)

// Queue is a bounded first-in, first-out queue of values stored as JSON. It is
// safe for concurrent use.
type Queue[T any] struct {
	z     *zoo.Client
	path  string
	limit int

	putMu   *semaphore.Weighted // a cancellable mutex that guards sweptAt
	sweptAt time.Time
}

// NewQueue returns the queue at path. It holds at most limit items, from 1 to
// 50,000, counting those that are taken but not acknowledged.
func NewQueue[T any](z *zoo.Client, path string, limit int) *Queue[T] {
	return &Queue[T]{z: z, path: path, limit: limit, putMu: semaphore.NewWeighted(1)}
}

// Put appends v exactly once, or fails with ErrFull. If ctx ends or the client
// closes before the outcome is known, the error wraps zoo.ErrUnknownOutcome.
func (q *Queue[T]) Put(ctx context.Context, v T) error {
	if err := q.put(ctx, v); err != nil {
		return fmt.Errorf("coord: put in %q: %w", q.path, err)
	}
	return nil
}

func (q *Queue[T]) put(ctx context.Context, v T) error {
	if q.limit < 1 || q.limit > maxQueueLimit {
		return fmt.Errorf("limit %d is not between 1 and %d", q.limit, maxQueueLimit)
	}
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	receipt, err := q.appendItem(ctx, data)
	if err == nil {
		_ = q.z.Delete(ctx, receipt, zoo.AnyVersion) // The item is stored; deleteExpiredReceipts removes a leftover receipt.
	}
	return err
}

// appendItem creates an item together with a receipt, whose path it returns. The receipt proves
// that the write was applied, even after the item has been consumed.
func (q *Queue[T]) appendItem(ctx context.Context, data []byte) (string, error) {
	if err := q.putMu.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer q.putMu.Release(1)
	if err := q.deleteExpiredReceipts(ctx); err != nil {
		return "", err
	}
	for conflictCount := 0; ; {
		start := time.Now()
		receipt := fmt.Sprintf("%s%s/%d-%s", q.path, receiptsDir, start.Unix(), rand.Text())
		versionCheck, err := q.reserveCapacity(ctx)
		if err == nil {
			_, err = q.z.Multi(ctx, versionCheck, zoo.CreateOp(receipt, nil, zoo.Persistent),
				zoo.CreateOp(q.path+"/"+itemPrefix, data, zoo.PersistentSequential))
		}
		switch {
		case errors.Is(err, zoo.ErrUnknownOutcome):
			_, applied, err := existsLatest(ctx, q.z, receipt)
			switch {
			case err != nil:
				return "", fmt.Errorf("%w: %w", zoo.ErrUnknownOutcome, err)
			case applied:
				return receipt, nil
			case time.Now().Unix()-start.Unix() > int64(receiptTTL.Seconds())/2:
				return "", zoo.ErrUnknownOutcome // The receipt may have expired.
			}
		case errors.Is(err, zoo.ErrBadVersion):
			conflictCount++
			backOff(ctx, conflictCount)
		case errors.Is(err, zoo.ErrNoNode):
			if err := q.createDirectories(ctx); err != nil {
				return "", err
			}
		default:
			return receipt, err
		}
	}
}

// reserveCapacity returns an operation that fails if another put has been applied since the check.
func (q *Queue[T]) reserveCapacity(ctx context.Context) (versionCheck zoo.Op, err error) {
	check := func() error {
		data, stat, err := q.z.Get(ctx, q.path)
		if err != nil {
			return err
		}
		versionCheck = zoo.SetOp(q.path, data, stat.Version)
		return checkCapacity(stat, q.limit)
	}
	err = check()
	if errors.Is(err, ErrFull) {
		err = readLatest(ctx, q.z, q.path, check)
	}
	return versionCheck, err
}

// checkCapacity returns an error if the queue's node, described by stat, cannot take another item.
func checkCapacity(stat zoo.Stat, limit int) error {
	if getNextSequence(stat) >= math.MaxInt32-maxQueueLimit {
		return errors.New("sequence numbers are exhausted: drain the queue and delete its node")
	}
	if int(stat.NumChildren)-queueDirCount >= limit {
		return ErrFull
	}
	return nil
}

// deleteExpiredReceipts removes, once an hour, the receipts that dead producers left.
func (q *Queue[T]) deleteExpiredReceipts(ctx context.Context) error {
	if time.Since(q.sweptAt) < time.Hour {
		return nil
	}
	names, _, err := q.z.Children(ctx, q.path+receiptsDir)
	if err != nil && !errors.Is(err, zoo.ErrNoNode) {
		return err
	}
	for _, name := range names {
		timestamp, _, _ := strings.Cut(name, "-")
		if unix, err := strconv.ParseInt(timestamp, 10, 64); err == nil && time.Since(time.Unix(unix, 0)) > receiptTTL {
			_ = q.z.Delete(ctx, q.path+receiptsDir+"/"+name, zoo.AnyVersion) // A failure is retried in an hour.
		}
	}
	q.sweptAt = time.Now()
	return nil
}

// createDirectories creates the queue's directories if they are missing.
func (q *Queue[T]) createDirectories(ctx context.Context) error {
	if err := ensureNode(ctx, q.z, q.path+receiptsDir); err != nil {
		return err
	}
	_, err := q.z.Multi(ctx, q.createClaimsOps()...)
	if errors.Is(err, zoo.ErrNodeExists) || errors.Is(err, zoo.ErrUnknownOutcome) {
		return nil // The caller retries.
	}
	return err
}
