package coord

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/usherlb/usher/zoo"
)

// claimKind is the first field in the name of a claimNode.
type claimKind string

// The server assigns the items, so that consumers do not race for them. A claim creates two sequential nodes in
// the claims directory, and their sequence numbers determine its item. Both are named
// <kind>_<id>_<sequenceOffset>_<number>, and refer to the item whose sequence number is (sequenceOffset + number)
// / 2.
//
// Claims are assigned from a range of consecutive items. An extra taken node, the sentinel, already has the name
// that a claim past the end of the range would get, and so makes that claim fail. Any other write that consumes
// sequence numbers replaces the sentinel with one that has a new id and sequenceOffset. A claim checks that the
// sentinel it read still exists, so no number is misinterpreted.
const (
	takenKind claimKind = "taken" // delivered and not acknowledged; the id is the sentinel's
	ownerKind claimKind = "owner" // ephemeral: a consumer is processing it; the id is the delivery's
)

const (
	numbersPerClaim = 2
	maxRangeLength  = maxQueueLimit
	// renewalNumber is the sequence number at which the claims directory is recreated, once no item is in progress.
	renewalNumber = math.MaxInt32 / 2
	// maxClaimNumber is the sequence number at which claims stop, to force that renewal. It leaves
	// numbers for one more range.
	maxClaimNumber = math.MaxInt32 - 2*maxRangeLength*numbersPerClaim
)

// claimNode is a node in the claims directory.
type claimNode struct {
	kind                   claimKind
	id                     string
	sequenceOffset, number int64
}

func newClaimNode(kind claimKind, sequenceOffset, number int64) claimNode {
	const idLength = 13 // 65 bits
	return claimNode{kind: kind, id: rand.Text()[:idLength], sequenceOffset: sequenceOffset, number: number}
}

func parseClaimNode(name string) (claim claimNode, ok bool) {
	fields := strings.Split(name, "_")
	if len(fields) != 4 {
		return claim, false
	}
	sequenceOffset, offsetErr := strconv.ParseInt(fields[2], 10, 64)
	number, numberErr := strconv.ParseInt(fields[3], 10, 32)
	claim = claimNode{kind: claimKind(fields[0]), id: fields[1], sequenceOffset: sequenceOffset, number: number}
	return claim, offsetErr == nil && numberErr == nil && (claim.kind == takenKind || claim.kind == ownerKind)
}

// prefix is the name without the number that the server appends.
func (claim claimNode) prefix() string {
	return fmt.Sprintf("%s_%s_%d_", claim.kind, claim.id, claim.sequenceOffset)
}
func (claim claimNode) name() string { return fmt.Sprintf("%s%010d", claim.prefix(), claim.number) }
func (claim claimNode) itemSequence() int64 {
	return (claim.sequenceOffset + claim.number) / numbersPerClaim
}

// deliveryState is the content of the claims directory. Its size is that of the work in progress, so a
// consumer can read it for every item, and the long list of items once per range.
type deliveryState struct {
	next       claimNode // the taken node that the next claim will create
	sentinel   claimNode
	takenCount int
	abandoned  *claimNode // the taken node of the oldest item that has no owner

	// For a Consume without competing consumers, which need not read the fields above.
	consecutiveClaims int64       // its consecutive claims
	prefetched        []zoo.Child // the prefetched items, starting at next
}

// countUnclaimed returns the number of unclaimed items in the range.
func (state deliveryState) countUnclaimed() int64 {
	return state.sentinel.itemSequence() - state.next.itemSequence()
}

// isExhausted reports whether claims are suspended until the directory is recreated. All consumers
// agree on that, because a claim checks the sentinel that it read.
func (state deliveryState) isExhausted() bool { return state.sentinel.number >= maxClaimNumber }

// isReady reports whether an item can be claimed without starting a range.
func (state deliveryState) isReady() bool {
	return !state.isExhausted() && (state.abandoned != nil || state.countUnclaimed() > 0)
}

func (q *Queue[T]) readClaims(ctx context.Context, list listFunc) (deliveryState, error) {
	names, dir, err := list(ctx, q.path+claimsDir)
	if err != nil {
		return deliveryState{}, err
	}
	state, ok := parseClaims(names, getNextSequence(dir))
	if !ok {
		return state, fmt.Errorf("another program has changed %q: delete it to redeliver every item", q.path+claimsDir)
	}
	return state, nil
}

func parseClaims(names []string, nextNumber int64) (state deliveryState, ok bool) {
	owned := map[int64]bool{}
	var taken []claimNode
	for _, name := range names {
		switch claim, ok := parseClaimNode(name); {
		case !ok:
			return state, false
		case claim.kind == ownerKind:
			owned[claim.itemSequence()] = true
		case claim.number >= nextNumber:
			state.sentinel = claim
		default:
			taken = append(taken, claim)
		}
	}
	for _, claim := range taken {
		if !owned[claim.itemSequence()] && (state.abandoned == nil || claim.itemSequence() < state.abandoned.itemSequence()) {
			state.abandoned = &claim
		}
	}
	state.takenCount, state.next = len(taken), state.sentinel
	state.next.number = nextNumber
	return state, state.sentinel != claimNode{} && (state.sentinel.number-nextNumber)%numbersPerClaim == 0
}

// findNextRange returns the oldest consecutive items among children that were never claimed.
func (state deliveryState) findNextRange(children []string) (first, length int64) {
	var items []int64
	for _, name := range children {
		item, err := strconv.ParseInt(strings.TrimPrefix(name, itemPrefix), 10, 32)
		if err == nil && item >= state.sentinel.itemSequence() && name == itemName(item) {
			items = append(items, item)
		}
	}
	if len(items) == 0 {
		return 0, 0
	}
	slices.Sort(items)
	for length < int64(min(len(items), maxRangeLength)) && items[length] == items[0]+length {
		length++
	}
	return items[0], length
}

// createClaimsOps returns the operations that create the claims directory, with an empty range.
func (q *Queue[T]) createClaimsOps() []zoo.Op {
	return []zoo.Op{
		zoo.CreateOp(q.path+claimsDir, nil, zoo.Persistent),
		zoo.CreateOp(q.claimPath(newClaimNode(takenKind, -1, 1).name()), nil, zoo.Persistent),
	}
}

// replaceSentinelOps returns the operations that replace old with sentinel. They consume one sequence number.
func (q *Queue[T]) replaceSentinelOps(old, sentinel claimNode) []zoo.Op {
	return []zoo.Op{q.deleteClaimOp(old), zoo.CreateOp(q.claimPath(sentinel.name()), nil, zoo.Persistent)}
}

func (q *Queue[T]) deleteClaimOp(claim claimNode) zoo.Op {
	return zoo.DeleteOp(q.claimPath(claim.name()), zoo.AnyVersion)
}

func (q *Queue[T]) claimPath(name string) string { return q.path + claimsDir + "/" + name }

func itemName(item int64) string { return fmt.Sprintf("%s%010d", itemPrefix, item) }
