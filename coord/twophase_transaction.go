package coord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/usherlb/usher/zoo"
)

// transaction is the znodes of one transaction.
type transaction struct {
	z        *zoo.Client
	id, path string
}

func (p *TwoPhase[T]) newTransaction(id string) transaction {
	return transaction{z: p.z, id: id, path: p.path + "/" + id}
}

func (tx transaction) childPath(name string) string { return tx.path + "/" + name }

// collectVotes returns nil once all participants have voted yes, or else the reason to abort. Each
// vote has its own watch, so that one vote causes no reads of the others.
func (tx transaction) collectVotes(ctx context.Context, participants []string) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var abortErr error
	var watcher errgroup.Group
	watcher.Go(func() error {
		_, err := tx.waitForDecision(ctx)
		if ctx.Err() == nil {
			abortErr = cmp.Or(err, errAbortedByOther)
			stop()
		}
		return nil
	})
	votes, voting := errgroup.WithContext(ctx)
	for _, name := range participants {
		votes.Go(func() error {
			if err := tx.waitForYesVote(voting, name); err != nil {
				return fmt.Errorf("participant %q: %w", name, err)
			}
			return nil
		})
	}
	err := votes.Wait()
	stop()
	_ = watcher.Wait()
	if abortErr != nil && errors.Is(err, context.Canceled) {
		return abortErr
	}
	return err
}

func (tx transaction) waitForYesVote(ctx context.Context, name string) error {
	nodePath := tx.childPath(voteNode + name)
	return waitUntil(ctx, tx.z, func(w *zoo.Watches) (bool, error) {
		_, isPending, err := w.Remains(ctx, tx.childPath(pendingNode+name))
		if err != nil || isPending {
			return false, err
		}
		_, joined, err := w.Remains(ctx, nodePath)
		if err != nil || !joined {
			return false, err
		}
		// Presence is read before the vote, so a participant that votes and then exits is not counted as failed.
		_, present, err := w.Remains(ctx, tx.childPath(presenceNode+name))
		if err != nil {
			return false, err
		}
		vote, _, err := tx.z.Get(ctx, nodePath)
		switch {
		case err != nil:
			return false, ignoreNoNode(err)
		case string(vote) == votedYes:
			return true, nil
		case string(vote) == votedNo:
			return false, errors.New("it voted no")
		case !present:
			return false, fmt.Errorf("ephemeral node %q was deleted before a vote was written", presenceNode+name)
		}
		return false, nil
	})
}

// waitForDecision returns the decision. If the coordinator's node is deleted without one, it proposes abort.
func (tx transaction) waitForDecision(ctx context.Context) (decision string, err error) {
	err = waitUntil(ctx, tx.z, func(w *zoo.Watches) (bool, error) {
		_, present, err := w.Remains(ctx, tx.childPath(coordinatorNode))
		if err != nil {
			return false, err
		}
		if present {
			_, decided, err := w.Exists(ctx, tx.childPath(decisionNode))
			if err != nil || !decided {
				return false, err
			}
		}
		decision, err = tx.decide(ctx, decidedAbort)
		return err == nil, err
	})
	return decision, err
}

// decide proposes a decision, and returns the effective one, which is the first written. The
// error is zoo.ErrNoNode if the transaction has been cleaned up.
func (tx transaction) decide(ctx context.Context, proposed string) (string, error) {
	nodePath := tx.childPath(decisionNode)
	for {
		decision, _, err := tx.z.Get(ctx, nodePath)
		if !errors.Is(err, zoo.ErrNoNode) {
			if err == nil && string(decision) != decidedCommit && string(decision) != decidedAbort {
				err = fmt.Errorf("%s holds neither %s nor %s", nodePath, decidedCommit, decidedAbort)
			}
			return string(decision), err
		}
		_, err = tx.z.Create(ctx, nodePath, []byte(proposed), zoo.Persistent)
		if !errors.Is(err, zoo.ErrNodeExists) && !isUnknownOutcome(ctx, err) {
			return proposed, err
		}
	}
}

// deleteCoordinatorNode enables the cleanup. If it fails, the participants delete the node at the deadline.
func (tx transaction) deleteCoordinatorNode(ctx context.Context) {
	if err := tx.deleteChild(ctx, coordinatorNode); err == nil {
		_ = tx.cleanUp(ctx)
	}
}

// deleteChild deletes a child, whose name is never used again.
func (tx transaction) deleteChild(ctx context.Context, name string) error {
	for {
		err := tx.z.Delete(ctx, tx.childPath(name), zoo.AnyVersion)
		if !isUnknownOutcome(ctx, err) {
			return ignoreNoNode(err)
		}
	}
}

// cleanUp removes a decided transaction that is no longer in use. It is one multi, so a
// participant either joins before it and makes it fail, or finds no transaction.
func (tx transaction) cleanUp(ctx context.Context) error {
	for {
		names, _, err := tx.z.Children(ctx, tx.path)
		if err != nil || !slices.Contains(names, decisionNode) {
			return ignoreNoNode(err)
		}
		var ops []zoo.Op
		for _, name := range names {
			if name == coordinatorNode || strings.HasPrefix(name, voteNode) {
				return nil
			}
			ops = append(ops, zoo.DeleteOp(tx.childPath(name), zoo.AnyVersion))
		}
		_, err = tx.z.Multi(ctx, append(ops, zoo.DeleteOp(tx.path, zoo.AnyVersion))...)
		if !isConflict(err) && !isUnknownOutcome(ctx, err) {
			return err
		}
	}
}
