package pool_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/pool"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/registry"
)

const allInstances registry.SubsetID = 1

func getSubsetID(index int) registry.SubsetID { return registry.SubsetID(2 + index) }

// newRoutedView lists instances that are in allInstances, and each in a subset of its own.
func newRoutedView(size int, rules ...registry.ConditionRule) *registry.View {
	v := newTaggedView(make([]string, size)...)
	for i := range v.Instances {
		v.Instances[i].Subsets = []registry.SubsetID{allInstances, getSubsetID(i)}
	}
	v.Conditions = rules
	return v
}

// newRules returns rules that each test a header or, if that is "", the method.
// They select every instance, so that picks with and without them have equally many candidates.
func newRules(count int, header string) (rules []registry.ConditionRule) {
	for i := range count {
		patterns := registry.Patterns{Include: []string{fmt.Sprintf("Method%d", i), fmt.Sprintf("*Suffix%d", i)}}
		rules = append(rules, registry.ConditionRule{
			Calls: []registry.CallCondition{{Header: header, Patterns: patterns}},
			Scope: allInstances, Destinations: []registry.Destination{{Subset: allInstances, Weight: 1}},
		})
	}
	return rules
}

func (fixture *poolFixture) pickRouted(tb testing.TB, path string, getHeader func(string) string) pool.PickResult {
	tb.Helper()
	for {
		fixture.mu.Lock()
		pickerUpdated := fixture.pickerUpdated
		fixture.mu.Unlock()
		pickResult, err := fixture.group.PickRouted(pool.PickInfo{}, path, getHeader)
		if err == nil {
			return pickResult
		}
		if !errors.Is(err, pool.ErrPending) {
			tb.Fatal(err)
		}
		select {
		case <-pickerUpdated:
		case <-time.After(testutil.Timeout):
			tb.Fatal("no picker update followed the pending pick")
		}
	}
}

const routedPath = "/shop.Orders/Method57"

func getRoutedHeader(string) string { return "Method58" }

func TestPickWithRulesAllocatesNothing(t *testing.T) {
	fixture := newFixture(t)
	fixture.Update(newRoutedView(10, slices.Concat(newRules(50, "user"), newRules(100, ""))...))
	// More paths than the cache of classes holds.
	paths := []string{routedPath}
	for i := range 2000 {
		paths = append(paths, fmt.Sprintf("/shop.Orders/Get%dSuffix3", i))
	}
	next := 0
	pickNext := func() {
		fixture.pickRouted(t, paths[next%len(paths)], getRoutedHeader).Done(pool.DoneInfo{Outcome: pool.NotSent})
		next++
	}
	for range paths {
		pickNext()
	}
	if count := testing.AllocsPerRun(len(paths), pickNext); count > 0 {
		t.Errorf("a pick with any of %d paths allocates %v times", len(paths), count)
	}
	paths = paths[len(paths)-1:]
	fixture.Update(newRoutedView(10, newRules(100, "")...))
	if count := testing.AllocsPerRun(1000, pickNext); count > 0 {
		t.Errorf("a pick with a cached path allocates %v times", count)
	}
}

func TestWeightedDestinationsShareTheCallsOfAnUnreachableOne(t *testing.T) {
	fixture := newFixture(t)
	fixture.Update(newRoutedView(4, registry.ConditionRule{Scope: allInstances, Destinations: []registry.Destination{
		{Subset: getSubsetID(0), Weight: 10}, {Subset: getSubsetID(1), Weight: 30}, {Subset: getSubsetID(2), Weight: 60},
	}}))
	assertShares := func(expected ...float64) {
		t.Helper()
		const pickCount = 10_000
		counts := countPicks(t, fixture, pool.PickInfo{}, pickCount, getIndex)
		for i, share := range expected {
			if math.Abs(float64(counts[i])/pickCount-share) > share/10 {
				t.Fatalf("counts are %v, expected shares %v", counts, expected)
			}
		}
	}
	assertShares(0.1, 0.3, 0.6, 0)
	fixture.subchannels[2].endpoint.SetDown(errors.New("refused"))
	testutil.WaitUntil(t, "endpoint 2 is not picked", func() bool { return countPicks(t, fixture, pool.PickInfo{}, 100, getIndex)[2] == 0 })
	assertShares(0.25, 0.75, 0, 0)
}

func BenchmarkPickWithRules(b *testing.B) {
	for _, c := range []struct {
		name  string
		rules []registry.ConditionRule
	}{{"none", nil}, {"method=100", newRules(100, "")}, {"header=100", newRules(100, "user")}} {
		b.Run(c.name, func(b *testing.B) {
			fixture := newFixture(b)
			fixture.Update(newRoutedView(10, c.rules...))
			fixture.pickRouted(b, routedPath, getRoutedHeader).Done(pool.DoneInfo{Outcome: pool.NotSent})
			b.ReportAllocs()
			for b.Loop() {
				pickResult, _ := fixture.group.PickRouted(pool.PickInfo{}, routedPath, getRoutedHeader)
				pickResult.Done(pool.DoneInfo{HasReport: true})
			}
		})
	}
}
