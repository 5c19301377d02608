package pool_test

import (
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/registry"
)

// newTaggedView returns a view with one instance per tag.
func newTaggedView(tags ...string) *registry.View {
	v := newView(make([]int, len(tags))...)
	v.Tags = &registry.TagRule{Header: "tag", ForceHeader: "force", Label: "label", Forced: []string{"strict"}}
	for i, tag := range tags {
		v.Instances[i].Metadata = map[string]string{"label": tag}
	}
	return v
}

// countPicks counts picks by the key that describe returns for each.
func countPicks[T comparable](t *testing.T, fixture *poolFixture, c pool.PickInfo, picks int, describe func(pool.PickResult) T) map[T]int {
	t.Helper()
	counts := map[T]int{}
	for range picks {
		pickResult := fixture.pick(t, c)
		counts[describe(pickResult)]++
		pickResult.Done(pool.DoneInfo{Outcome: pool.NotSent})
	}
	return counts
}

func TestTagsSelectEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		assertReaches := func(c pool.PickInfo, expected ...int) {
			t.Helper()
			if actual := slices.Sorted(maps.Keys(countPicks(t, fixture, c, 200, getIndex))); !slices.Equal(actual, expected) {
				t.Errorf("%+v reached %v, expected %v", c, actual, expected)
			}
		}
		fails := func(c pool.PickInfo, expected string) {
			t.Helper()
			if _, err := fixture.pickBlocking(c); err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("%+v: error %v, expected %q", c, err, expected)
			}
		}
		fixture.Update(newTaggedView("", "", "gray", "blue"))
		assertReaches(pool.PickInfo{}, 0, 1)
		assertReaches(pool.PickInfo{Tag: "gray"}, 2)
		assertReaches(pool.PickInfo{Tag: "absent", ForceTag: "false"}, 0, 1)
		fails(pool.PickInfo{Tag: "absent", ForceTag: "TRUE"}, `has the tag "absent"`)
		fails(pool.PickInfo{Tag: "strict"}, `has the tag "strict"`)
		for _, c := range []pool.PickInfo{{}, {Tag: "gray"}, {Tag: "absent"}} {
			if n := testing.AllocsPerRun(100, func() {
				pickResult, _ := fixture.group.Pick(c)
				pickResult.Done(pool.DoneInfo{Outcome: pool.NotSent})
			}); n > 0 {
				t.Errorf("%+v allocates %v times", c, n)
			}
		}

		fixture.subchannels[2].endpoint.SetDown(errors.New("refused"))
		assertReaches(pool.PickInfo{Tag: "gray"}, 0, 1)
		fails(pool.PickInfo{Tag: "gray", ForceTag: "true"}, "refused")

		fixture.Update(newTaggedView("blue", "green", "gray", "blue"))
		assertReaches(pool.PickInfo{Tag: "blue"}, 0, 3)
		fails(pool.PickInfo{}, "has a tag")
		if err := fixture.group.Err(); err != nil || fixture.dialCount.Load() != 4 {
			t.Errorf("after changing the tags: error %v, %d dials", err, fixture.dialCount.Load())
		}

		withoutRule := newTaggedView("blue", "green", "gray", "blue")
		withoutRule.Tags = nil
		fixture.Update(withoutRule)
		assertReaches(pool.PickInfo{Tag: "blue", ForceTag: "true"}, 0, 1, 3)
	})
}

func TestVariantsAreSeparateEndpoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		variants := func(tokens ...string) *registry.View {
			v := newView(0, 0)
			for i, token := range tokens {
				inst := &v.Instances[i]
				inst.Address, inst.Variant, inst.Headers = "s0000:1", string(rune('a'+i)), map[string]string{"token": token}
			}
			return v
		}
		assertTokens := func(expected ...string) {
			t.Helper()
			actual := countPicks(t, fixture, pool.PickInfo{}, 200, func(t pool.PickResult) string { return t.Endpoint.RequestOverrides().Headers["token"][0] })
			if !slices.Equal(slices.Sorted(maps.Keys(actual)), expected) || fixture.dialCount.Load() != 2 {
				t.Errorf("tokens %v after %d dials, expected %v after 2", actual, fixture.dialCount.Load(), expected)
			}
		}
		fixture.Update(variants("1", "2"))
		assertTokens("1", "2")
		fixture.Update(variants("1", "3"))
		assertTokens("1", "3")
		if result := fixture.Stats(); len(result) != 1 {
			t.Errorf("Stats = %v, expected one entry for the address", result)
		}
		fixture.Update(newView())
		assertTokens("1", "3") // Both are stale endpoints.
	})
}

func TestUnsupportedProtocolsAreNeverDialled(t *testing.T) {
	fixture, v := newFixture(t), newView(0)
	v.Instances[0].Protocol = "dubbo"
	fixture.Update(v)
	assertPickError(t, fixture.group, "only dubbo://")
	if fixture.dialCount.Load() > 0 {
		t.Error("it was dialled")
	}
	if reason := fixture.EndpointStatuses()[0].Reason; !strings.Contains(reason, "only dubbo://") {
		t.Errorf("Reason = %q", reason)
	}
}

func TestDeclaredWarmUpReplacesSlowStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture, v := newFixture(t), newView(0, 0)
		v.Instances[1].Started, v.Instances[1].WarmUp = time.Now().Add(time.Minute), 10*time.Minute
		fixture.Update(v)
		for _, step := range []struct {
			after  time.Duration
			weight float64
		}{{0, 1}, {3*time.Minute + time.Second, 20}, {4 * time.Minute, 60}, {5 * time.Minute, 100}} {
			time.Sleep(step.after)
			synctest.Wait()
			actual := float64(countPicks(t, fixture, pool.PickInfo{}, 10_000, getIndex)[1]) / 10_000
			if expected := step.weight / (100 + step.weight); math.Abs(actual-expected) > 0.03 {
				t.Errorf("at weight %v it received %.3f of the calls, expected %.3f", step.weight, actual, expected)
			}
		}
	})
}
