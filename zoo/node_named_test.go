package zoo_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestReplacedNamedNodeStaysPassive(t *testing.T) {
	t.Parallel()
	servers := zootest.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	open := func() *zoo.Client {
		c, err := zoo.Connect(servers, zoo.Config{Logger: slog.New(slog.DiscardHandler)})
		testutil.RequireNoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	c := open()
	hasData := func(expected string) bool {
		testutil.RequireNoError(t, c.Sync(ctx, "/"))
		data, _, err := c.Get(ctx, "/dir/n")
		return err == nil && string(data) == expected
	}
	keep := func(c *zoo.Client, data string) *zoo.Node {
		n := c.KeepNodeAt("/dir/n", []byte(data), nil)
		testutil.RequireNoError(t, n.Wait(ctx))
		return n
	}

	first := keep(c, "first")
	for _, otherClient := range []*zoo.Client{open(), c} {
		second := keep(otherClient, "second")
		first.Set([]byte("first"))
		testutil.RequireNoError(t, first.Wait(ctx))
		if !hasData("second") {
			t.Fatal("the predecessor replaced its successor")
		}
		testutil.RequireNoError(t, second.Close(ctx))
		for !hasData("first") {
			time.Sleep(10 * time.Millisecond)
		}
		first.Set([]byte("changed"))
		testutil.RequireNoError(t, first.Wait(ctx))
		if !hasData("changed") {
			t.Fatal("Set had no effect")
		}
	}
	last := keep(open(), "last")
	_, before, err := c.Get(ctx, "/dir/n")
	testutil.RequireNoError(t, err)
	testutil.RequireNoError(t, first.Close(ctx))
	if _, after, err := c.Get(ctx, "/dir/n"); err != nil || after != before {
		t.Errorf("the predecessor removed its successor's znode: %v", err)
	}
	testutil.RequireNoError(t, last.Close(ctx))

	_, err = c.Create(ctx, "/dir/n", []byte("static"), zoo.Persistent)
	testutil.RequireNoError(t, err)
	blocked := c.KeepNodeAt("/dir/n", nil, nil)
	if err := blocked.Wait(ctx); !errors.Is(err, zoo.ErrNodeExists) {
		t.Errorf("under a persistent znode: got %v", err)
	}
	testutil.RequireNoError(t, blocked.Close(ctx))
	if !hasData("static") {
		t.Error("a persistent znode was replaced")
	}
}
