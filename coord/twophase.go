package coord

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/usherlb/usher/zoo"
)

const (
	proposalFormat  = 1
	maxParticipants = 1000
	// defaultVotingTimeout applies when the coordinator's context has no deadline.
	defaultVotingTimeout = time.Minute
)

// The children of a transaction's znode. The last three end in a participant's name.
const (
	coordinatorNode = "coordinator" // ephemeral; exists until the coordinator knows the outcome
	decisionNode    = "decision"    // created once
	pendingNode     = "invited-"    // deleted by joining, so that no participant joins twice
	voteNode        = "vote-"       // exists from joining until the outcome has been applied
	presenceNode    = "present-"    // ephemeral
)

// The data of decision and vote nodes. Before the vote, a vote node holds the participant's random token.
const (
	decidedCommit = "commit"
	decidedAbort  = "abort"
	votedYes      = "yes"
	votedNo       = "no"
)

// ErrAborted means that no participant commits the transaction.
var ErrAborted = errors.New("transaction aborted")

// TwoPhase runs transactions that all of their participants commit, or none. Each carries a T, as JSON.
type TwoPhase[T any] struct {
	z    *zoo.Client
	path string
}

// NewTwoPhase returns the transactions under path.
func NewTwoPhase[T any](z *zoo.Client, path string) *TwoPhase[T] {
	return &TwoPhase[T]{z: z, path: path}
}

// proposal is the data of a transaction's znode.
type proposal struct {
	Format       int             `json:"format"`
	Participants []string        `json:"participants"`
	Deadline     time.Time       `json:"deadline"`
	Value        json.RawMessage `json:"value"`
}

// Run coordinates one transaction among the named participants, and returns its
// id. Voting ends at ctx's deadline, or after a minute if it has none.
//
// A nil error means that the decision is commit; the participants may not have applied it yet. After
// zoo.ErrUnknownOutcome they agree on an outcome that this call could not determine. After any other error, such
// as ErrAborted, none commits. Run can outlive ctx by a session timeout, to write or read the decision.
func (p *TwoPhase[T]) Run(ctx context.Context, value T, participants ...string) (id string, err error) {
	txProposal, err := newProposal(ctx, value, participants)
	if err != nil {
		return "", fmt.Errorf("coord: transaction in %s: %w", p.path, err)
	}
	voting, cancel := context.WithDeadline(ctx, txProposal.Deadline)
	defer cancel()
	tx, abortReason := p.begin(voting, txProposal)
	if abortReason != nil && !errors.Is(abortReason, zoo.ErrUnknownOutcome) {
		return "", abortReason
	} else if abortReason == nil {
		abortReason = tx.collectVotes(voting, txProposal.Participants)
	}

	ctx, cancel = cleanupContext(ctx, p.z)
	defer cancel()
	defer tx.deleteCoordinatorNode(ctx)
	if abortReason != nil {
		// Only this call may write commit, so the outcome is certain even if this write fails.
		_, _ = tx.decide(ctx, decidedAbort)
		if errors.Is(abortReason, zoo.ErrUnknownOutcome) {
			abortReason = errors.New("ZooKeeper did not respond before the deadline") // The outcome is known, so do not wrap ErrUnknownOutcome.
		}
		return tx.id, fmt.Errorf("coord: %s: %w: %w", tx.path, ErrAborted, abortReason)
	}
	decision, err := tx.decide(ctx, decidedCommit)
	switch {
	case err != nil:
		return tx.id, fmt.Errorf("coord: commit %s: %w: %w", tx.path, zoo.ErrUnknownOutcome, err)
	case decision != decidedCommit:
		return tx.id, fmt.Errorf("coord: %s: %w: %w", tx.path, ErrAborted, errAbortedByOther)
	}
	return tx.id, nil
}

var errAbortedByOther = errors.New("the coordinator lost its session, or a participant saw the deadline pass")

func newProposal[T any](ctx context.Context, value T, participants []string) (txProposal proposal, err error) {
	txProposal = proposal{Format: proposalFormat, Participants: slices.Compact(slices.Sorted(slices.Values(participants)))}
	if n := len(txProposal.Participants); n == 0 || n > maxParticipants {
		return txProposal, fmt.Errorf("the participant count is %d, expected 1 to %d", n, maxParticipants)
	}
	for _, name := range txProposal.Participants {
		if err := checkChildName("participant", name); err != nil {
			return txProposal, err
		}
	}
	var hasDeadline bool
	txProposal.Deadline, hasDeadline = ctx.Deadline()
	if !hasDeadline {
		txProposal.Deadline = time.Now().Add(defaultVotingTimeout)
	}
	txProposal.Value, err = json.Marshal(value)
	return txProposal, err
}

// begin creates a transaction. A retry uses a new id, because the first may have been aborted and cleaned up.
func (p *TwoPhase[T]) begin(ctx context.Context, txProposal proposal) (transaction, error) {
	data, err := json.Marshal(txProposal)
	if err != nil {
		return transaction{}, err
	}
	for {
		tx := p.newTransaction(strings.ToLower(rand.Text()))
		ops := []zoo.Op{zoo.CreateOp(tx.path, data, zoo.Persistent), zoo.CreateOp(tx.childPath(coordinatorNode), nil, zoo.Ephemeral)}
		for _, name := range txProposal.Participants {
			ops = append(ops, zoo.CreateOp(tx.childPath(pendingNode+name), nil, zoo.Persistent))
		}
		_, err := p.z.Multi(ctx, ops...)
		switch {
		case isUnknownOutcome(ctx, err):
			_, _, readErr := getLatest(ctx, p.z, tx.path)
			if readErr == nil {
				return tx, nil
			}
			if !errors.Is(readErr, zoo.ErrNoNode) {
				return tx, err
			}
		case errors.Is(err, zoo.ErrNoNode):
			if err := ensureNode(ctx, p.z, p.path); err != nil {
				return tx, err
			}
		case !errors.Is(err, zoo.ErrSessionLost):
			return tx, err
		}
	}
}
