package coord

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/zoo"
)

// maxOpenTransactions bounds the transactions that a participant processes concurrently.
const maxOpenTransactions = 256

// Resource is what a participant changes. Calls for different transactions run concurrently.
type Resource[T any] interface {
	// Prepare votes yes by returning nil: a durable guarantee that Commit will succeed. ctx ends
	// when the transaction is aborted.
	Prepare(ctx context.Context, id string, value T) error
	// Commit applies what was prepared. After a crash it may be called again.
	Commit(ctx context.Context, id string) error
	// Abort undoes Prepare, which may have failed or never run. It too may be called again.
	Abort(ctx context.Context, id string) error
}

// Participate serves the transactions that name this participant, starting with
// those that an earlier run left unfinished. One process at a time should use a name.
//
// It runs across reconnections and lost sessions, and returns when ctx ends, the client closes, ZooKeeper rejects
// a request, or Commit or Abort fails. Unfinished transactions remain in ZooKeeper for the next call.
func (p *TwoPhase[T]) Participate(ctx context.Context, name string, r Resource[T]) error {
	if err := checkChildName("participant", name); err != nil {
		return fmt.Errorf("coord: participate in %s: %w", p.path, err)
	}
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(1 + maxOpenTransactions)
	work.Go(func() error {
		var known []string
		var open sync.Map // of ids: a lagging server can omit one from a listing and return it again later
		for ids, err := range p.z.WatchChildren(ctx, p.path) {
			if err != nil {
				return err
			}
			for _, id := range ids {
				if _, found := slices.BinarySearch(known, id); found {
					continue
				}
				_, found := open.LoadOrStore(id, nil)
				if found {
					continue
				}
				work.Go(func() error {
					defer open.Delete(id)
					if err := (&participation[T]{transaction: p.newTransaction(id), name: name, resource: r}).run(ctx); err != nil {
						return fmt.Errorf("coord: participant %q in %s/%s: %w", name, p.path, id, err)
					}
					return nil
				})
			}
			known = ids
		}
		return nil
	})
	return work.Wait()
}

// participation is one participant's part in one transaction.
type participation[T any] struct {
	transaction
	name     string
	resource Resource[T]
	proposal proposal
}

func (p *participation[T]) run(ctx context.Context) error {
	data, _, err := getLatest(ctx, p.z, p.path)
	if err != nil {
		return ignoreNoNode(err)
	}
	err = json.Unmarshal(data, &p.proposal)
	if err != nil || !slices.Contains(p.proposal.Participants, p.name) {
		return nil
	}
	if p.proposal.Format != proposalFormat {
		return fmt.Errorf("the proposal has format %d, and this release supports %d", p.proposal.Format, proposalFormat)
	}
	token := rand.Text()
	vote, err := p.join(ctx, token)
	switch {
	case errors.Is(err, zoo.ErrNoNode): // An earlier run completed everything but the cleanup.
	case err != nil:
		return err
	default:
		if err := p.applyDecision(ctx, vote, token); err != nil {
			return err
		}
	}
	return p.leave(ctx)
}

// join returns the data of the vote node, which is token if this call created it. The node is
// created before Prepare, so that prepared work is recovered after a crash.
func (p *participation[T]) join(ctx context.Context, token string) (string, error) {
	for {
		_, err := p.z.Multi(ctx,
			zoo.DeleteOp(p.childPath(pendingNode+p.name), zoo.AnyVersion),
			zoo.CreateOp(p.childPath(voteNode+p.name), []byte(token), zoo.Persistent),
			zoo.CreateOp(p.childPath(presenceNode+p.name), nil, zoo.Ephemeral))
		if errors.Is(err, zoo.ErrNoNode) {
			vote, _, err := getLatest(ctx, p.z, p.childPath(voteNode+p.name))
			return string(vote), err
		}
		if !isUnknownOutcome(ctx, err) && !errors.Is(err, zoo.ErrSessionLost) {
			return token, err
		}
	}
}

// applyDecision votes unless a vote exists, and applies the decision.
func (p *participation[T]) applyDecision(ctx context.Context, vote, token string) error {
	steps, running := errgroup.WithContext(ctx)
	undecided, decided := context.WithCancel(running)
	defer decided()
	var decision string
	steps.Go(func() (err error) {
		defer decided()
		voting, cancel := context.WithDeadline(running, p.proposal.Deadline)
		defer cancel()
		decision, err = p.waitForDecision(voting)
		if err != nil && voting.Err() != nil {
			decision, err = p.decide(running, decidedAbort)
		}
		return err
	})
	steps.Go(func() error {
		switch vote {
		case votedYes, votedNo:
			return nil
		case token:
			if err := p.prepare(undecided); err != nil {
				return p.writeVote(running, votedNo)
			}
			return p.writeVote(running, votedYes)
		default: // This includes the token of an earlier run, which may have stopped during Prepare.
			return p.writeVote(running, votedNo)
		}
	})
	err := steps.Wait()
	if errors.Is(err, zoo.ErrNoNode) {
		return fmt.Errorf("the transaction was removed before its outcome was applied: %w", err)
	} else if err != nil {
		return err
	}
	if decision == decidedCommit {
		return p.resource.Commit(ctx, p.id)
	}
	return p.resource.Abort(ctx, p.id)
}

func (p *participation[T]) prepare(ctx context.Context) error {
	var value T
	if err := json.Unmarshal(p.proposal.Value, &value); err != nil {
		return err
	}
	ctx, cancel := context.WithDeadline(ctx, p.proposal.Deadline)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	return p.resource.Prepare(ctx, p.id, value)
}

// writeVote writes only to a node at version 0, so the first vote is final.
func (p *participation[T]) writeVote(ctx context.Context, vote string) error {
	for {
		_, err := p.z.Set(ctx, p.childPath(voteNode+p.name), []byte(vote), 0)
		if isConflict(err) {
			return nil
		} else if !isUnknownOutcome(ctx, err) {
			return err
		}
	}
}

// leave records that the outcome has been applied, and cleans up if this participant is the last.
func (p *participation[T]) leave(ctx context.Context) error {
	if err := p.deleteChild(ctx, voteNode+p.name); err != nil {
		return err
	}
	voting, cancel := context.WithDeadline(ctx, p.proposal.Deadline)
	defer cancel()
	err := waitUntil(voting, p.z, func(w *zoo.Watches) (bool, error) {
		_, present, err := w.Remains(voting, p.childPath(coordinatorNode))
		return err == nil && !present, err
	})
	if err != nil && voting.Err() != nil {
		err = p.deleteChild(ctx, coordinatorNode)
	}
	if err != nil {
		return err
	}
	return p.cleanUp(ctx)
}
