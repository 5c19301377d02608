package coord_test

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

type shopSettings struct {
	Name    string
	Retries int8
	Debug   bool
	Ratio   *float64
	Timeout time.Duration `config:"call-timeout"`
	Peer    netip.Addr
	Limits  map[string]int
}

func (s *shopSettings) Validate() error {
	if s.Retries < 0 {
		return errors.New("negative retries")
	}
	return nil
}

func TestConfigDecodesTextAndKeepsTheLastGoodValue(t *testing.T) {
	t.Parallel()
	ctx, z := newTestContext(t), connect(t, zootest.Start(t))
	config := coord.NewConfig(z, "/config/shop")
	defaults := shopSettings{Name: "shop", Limits: map[string]int{"a": 1}}
	live, err := coord.WatchConfig(ctx, config, defaults)
	testutil.RequireNoError(t, err)
	defer live.Close()
	good := map[string]string{
		"retries": " 010\r\n", "DEBUG": "True", "ratio": "0.5", "call-timeout": "2s", "peer": "127.0.0.1", "limits": `{"b":2}`,
	}
	changed := live.Changed()
	testutil.RequireNoError(t, config.Set(ctx, good))
	<-changed
	expected := &shopSettings{"shop", 10, true, new(0.5), 2 * time.Second, netip.MustParseAddr("127.0.0.1"), map[string]int{"b": 2}}
	if !reflect.DeepEqual(live.Load(), expected) || len(defaults.Limits) != 1 {
		t.Fatalf("loaded %+v with defaults %+v", live.Load(), defaults)
	}
	for _, bad := range [][2]string{{"retries", "300"}, {"retries", "-1"}, {"ratio", "NaN"}, {"call-timeout", "2"}, {"limits", "{"}} {
		_, err := z.Set(ctx, "/config/shop/"+bad[0], []byte(bad[1]), zoo.AnyVersion) // as zkCli does
		testutil.RequireNoError(t, err)
		testutil.WaitUntil(t, "an error for "+bad[0], func() bool { err := live.Err(); return err != nil && strings.Contains(err.Error(), bad[0]) })
		if _, err := coord.WatchConfig(ctx, config, defaults); err == nil || !reflect.DeepEqual(live.Load(), expected) {
			t.Fatalf("with %q: a new watch got %v, and the old one %+v", bad, err, live.Load())
		}
		testutil.RequireNoError(t, config.Set(ctx, good))
		testutil.WaitUntil(t, "the repair", func() bool { return live.Err() == nil })
	}
	ops := []zoo.Op{}
	for key := range good {
		ops = append(ops, zoo.DeleteOp("/config/shop/"+key, zoo.AnyVersion))
	}
	_, err = z.Multi(ctx, append(ops, zoo.DeleteOp("/config/shop", zoo.AnyVersion))...)
	testutil.RequireNoError(t, err)
	testutil.WaitUntil(t, "the loss", func() bool { return errors.Is(live.Err(), zoo.ErrNoNode) })
	if !reflect.DeepEqual(live.Load(), expected) {
		t.Errorf("after the application vanished: %+v", live.Load())
	}
}

func TestConfigCatchesUpAfterExpiry(t *testing.T) {
	t.Parallel()
	ctx, servers := newTestContext(t), zootest.Start(t)
	proxy := zootest.NewProxy(t, servers)
	writer := coord.NewConfig(connect(t, servers), "/config/shop")
	live, err := coord.WatchConfig(ctx, coord.NewConfig(connect(t, proxy.Addr()), "/config/shop"), shopSettings{Name: "0"})
	testutil.RequireNoError(t, err)
	defer live.Close()
	for i, fault := range []func(){proxy.Cut, proxy.Expire} {
		proxy.Partition()
		fault()
		testutil.RequireNoError(t, writer.Set(ctx, map[string]string{"name": strconv.Itoa(i + 1)}))
		if actual := live.Load().Name; actual != strconv.Itoa(i) {
			t.Errorf("while partitioned, name = %q", actual)
		}
		proxy.Heal()
		testutil.WaitUntil(t, "the change", func() bool { return live.Load().Name == strconv.Itoa(i+1) })
	}
}

func TestConfigCompareAndSetSurvivesALostReply(t *testing.T) {
	t.Parallel()
	proxy := zootest.NewProxy(t, zootest.Start(t))
	ctx, config := newTestContext(t), coord.NewConfig(connect(t, proxy.Addr()), "/config/shop")
	dropped := proxy.DropReply(func(op int32, _ string) bool { return op == zootest.OpMulti })
	testutil.RequireNoError(t, config.CompareAndSet(ctx, "k", "", "1"))
	<-dropped
	if err := config.CompareAndSet(ctx, "k", "", "2"); !errors.Is(err, coord.ErrChanged) {
		t.Errorf("with a stale value: %v", err)
	}
}

// Writers atomically increment two keys and rename a third, while a reader watches.
func TestConfigHistory(t *testing.T) {
	t.Parallel()
	c := newChaos(t, 11, 3)
	var confirmed, unknownCount, seen atomic.Int64
	c.Run(1, func(ctx context.Context, client int, z *zoo.Client) {
		config := coord.NewConfig(z, "/config/counter")
		if client == 0 {
			last := 0
			for values, err := range config.Watch(ctx) {
				if err != nil || len(values) == 0 && last == 0 {
					continue
				}
				n, _ := strconv.Atoi(values["a"])
				if len(values) != 3 || values["z"] != values["a"] || values["k"+values["a"]] != "x" || n <= last {
					t.Errorf("saw %v after %d", values, last)
				}
				last = n
				seen.Add(1)
			}
		}
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			err := config.Update(ctx, func(values map[string]string) error {
				n, _ := strconv.Atoi(values["a"])
				next := strconv.Itoa(n + 1)
				clear(values)
				values["a"], values["z"], values["k"+next] = next, next, "x"
				return nil
			})
			switch {
			case err == nil:
				confirmed.Add(1)
			case errors.Is(err, zoo.ErrUnknownOutcome):
				unknownCount.Add(1)
			case ctx.Err() == nil:
				t.Error(err)
			}
		}
	})
	values, err := coord.NewConfig(connect(t, c.Servers), "/config/counter").Values(newTestContext(t))
	testutil.RequireNoError(t, err)
	n, _ := strconv.ParseInt(values["a"], 10, 64)
	t.Logf("count %d after %d confirmed and %d unknown updates; %d states seen", n, confirmed.Load(), unknownCount.Load(), seen.Load())
	if n < confirmed.Load() || n > confirmed.Load()+unknownCount.Load() || seen.Load() == 0 {
		t.Fail()
	}
}
