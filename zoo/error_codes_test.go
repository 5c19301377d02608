package zoo

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/internal/wire"
	"github.com/usherlb/usher/zoo/zootest"
)

// rejectNext makes the proxy respond to the next count requests of rejectedOp with code.
func (r *clientFixture) rejectNext(rejectedOp, code int32, count int) {
	r.proxy.RejectRequests(func(op int32, _ string) int32 {
		if op != rejectedOp || count == 0 {
			return 0
		}
		count--
		return code
	})
}

func TestTransientErrorCodesAreRetried(t *testing.T) {
	for _, code := range []int32{-4, -7, -12, -13, -14, -112, -118, -119, -122, -127} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			r := newClientFixture(t, 0)
			r.rejectNext(wire.OpCreate, code, 2)
			r.create(r.client, "/a", "1", Persistent)
			r.rejectNext(wire.OpGetData, code, 2)
			_, _, err := r.client.Get(r.ctx, "/a")
			testutil.RequireNoError(t, err)
			r.rejectNext(wire.OpSetData, code, 2)
			stat, err := r.client.Set(r.ctx, "/a", []byte("2"), 0)
			testutil.RequireNoError(t, err)
			if stat.Version != 1 {
				t.Errorf("version = %d, expected 1", stat.Version)
			}
			r.rejectNext(wire.OpDelete, code, 2)
			testutil.RequireNoError(t, r.client.Delete(r.ctx, "/a", AnyVersion))
		})
	}
}

func TestThrottledMultiIsRetried(t *testing.T) {
	r := newClientFixture(t, 0)
	r.rejectNext(wire.OpMulti, -127, 3)
	_, err := r.client.Multi(r.ctx, CreateOp("/a", nil, Persistent))
	testutil.RequireNoError(t, err)
	if !r.exists("/a") {
		t.Error("/a was not created")
	}
}

func TestPermanentErrorCodesAreNamed(t *testing.T) {
	r := newClientFixture(t, 0)
	for code, expected := range map[int32]string{
		-1: "SystemError", -2: "RuntimeInconsistency", -3: "DataInconsistency", -5: "MarshallingError", -6: "Unimplemented",
		-8: "BadArguments", -100: "APIError", -108: "NoChildrenForEphemerals", -113: "InvalidCallback", -114: "InvalidACL",
		-115: "AuthFailed", -120: "EphemeralOnLocalSession", -121: "NoWatcher", -123: "ReconfigDisabled",
		-124: "authentication is required", -125: "quota is exceeded", -999: "error code -999",
	} {
		r.rejectNext(wire.OpGetData, code, 1)
		_, _, err := r.client.Get(r.ctx, "/")
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("code %d: error = %v, expected %q", code, err, expected)
		}
	}
}

func TestDiscardContinuesAfterServerError(t *testing.T) {
	r := newClientFixture(t, 0)
	r.ctx = withTestTimeout(r.ctx, t, 15*time.Second)
	node := r.create(r.client, "/lock-", "", EphemeralSequential)
	r.rejectNext(wire.OpDelete, -102, 2)
	requireErrorIs(t, r.client.Discard(r.ctx, r.waitForState(Connected).Session, node), ErrNoAuth)
	r.waitUntil("the node's deletion", func() bool { return !r.exists(node) })
}

func TestLeaseSurvivesFailedRenewal(t *testing.T) {
	testutil.SkipIfShort(t)
	r := newClientFixture(t, 3*time.Second)
	lease, release, err := r.client.Lease(r.ctx, r.waitForState(Connected).Session)
	testutil.RequireNoError(t, err)
	defer release(nil)
	r.rejectNext(wire.OpMulti, -1, 1)
	select {
	case <-lease.Done():
		t.Fatal("the lease expired")
	case <-time.After(3500 * time.Millisecond):
	}
}

func TestServerThatEnforcesAuthentication(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	servers := zootest.StartApache(t, "enforce.auth.enabled=true\nenforce.auth.schemes=digest\n")
	ctx, client := newTestContext(t), openClient(t, servers, 0)
	const requestCount = 50
	results := make(chan error, requestCount)
	for range requestCount {
		go func() {
			_, _, err := client.Get(ctx, "/")
			results <- err
		}()
	}
	for range requestCount {
		if err := <-results; !errors.Is(err, ErrAuthRequired) {
			t.Fatalf("error = %v, expected ErrAuthRequired", err)
		}
	}
}
