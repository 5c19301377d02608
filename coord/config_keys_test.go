package coord_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/usherlb/usher/coord"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

type databaseSettings struct {
	Host     string
	MaxConns int
	Replica  *databaseSettings
}

type commonSettings struct{ LogLevel string }

type serviceSettings struct {
	commonSettings
	MaxRetries int
	Timeout    time.Duration `config:"call-timeout"`
	DB         databaseSettings
	Cache      *databaseSettings
	Limits     map[string]int
	Ignored    string `config:"-"`
}

func TestConfigKeysMatchFields(t *testing.T) {
	t.Parallel()
	z := connect(t, zootest.Start(t))
	for name, c := range map[string]struct {
		values     map[string]string
		edit       func(expected *serviceSettings)
		unknownKey string
	}{
		"snake case":     {values: map[string]string{"max_retries": "5"}, edit: func(s *serviceSettings) { s.MaxRetries = 5 }},
		"kebab case":     {values: map[string]string{"max-retries": "5"}, edit: func(s *serviceSettings) { s.MaxRetries = 5 }},
		"tag":            {values: map[string]string{"CALL_TIMEOUT": "1s"}, edit: func(s *serviceSettings) { s.Timeout = time.Second }},
		"embedded":       {values: map[string]string{"log_level": "info"}, edit: func(s *serviceSettings) { s.LogLevel = "info" }},
		"nested":         {values: map[string]string{"db.max_conns": "3", "DB_HOST": "a"}, edit: func(s *serviceSettings) { s.DB = databaseSettings{Host: "a", MaxConns: 3} }},
		"JSON and field": {values: map[string]string{"db": `{"Host":"a"}`, "db.maxconns": "3"}, edit: func(s *serviceSettings) { s.DB = databaseSettings{Host: "a", MaxConns: 3} }},
		"pointer":        {values: map[string]string{"cache.max_conns": "3"}, edit: func(s *serviceSettings) { s.Cache.MaxConns = 3 }},
		"recursive type": {values: map[string]string{"db.replica.host": "b"}, edit: func(s *serviceSettings) { s.DB.Replica = &databaseSettings{Host: "b"} }},
		"map":            {values: map[string]string{"limits.Free_Tier": "1", "limits.a.b": "2"}, edit: func(s *serviceSettings) { s.Limits = map[string]int{"Free_Tier": 1, "a.b": 2} }},
		"misspelt":       {values: map[string]string{"max_retrys": "5", "db.host": "a"}, edit: func(s *serviceSettings) { s.DB.Host = "a" }, unknownKey: "max_retrys"},
		"excluded":       {values: map[string]string{"ignored": "x"}, edit: func(*serviceSettings) {}, unknownKey: "ignored"},
		"exact name":     {values: map[string]string{"maxretries": "1", "max_retries": "5"}, edit: func(s *serviceSettings) { s.MaxRetries = 1 }, unknownKey: "max_retries"},
	} {
		newDefaults := func() serviceSettings {
			return serviceSettings{Cache: &databaseSettings{Host: "cache"}, Limits: map[string]int{"default": 9}}
		}
		config, defaults, expected := coord.NewConfig(z, "/config/"+name), newDefaults(), newDefaults()
		c.edit(&expected)
		testutil.RequireNoError(t, config.Set(newTestContext(t), c.values))
		live, err := coord.WatchConfig(newTestContext(t), config, defaults)
		testutil.RequireNoError(t, err)
		live.Close()
		if !reflect.DeepEqual(*live.Load(), expected) || !reflect.DeepEqual(defaults, newDefaults()) {
			t.Errorf("%s: loaded %+v, expected %+v; defaults are %+v", name, *live.Load(), expected, defaults)
		}
		err = live.Err()
		if (err != nil) != (c.unknownKey != "") || err != nil && !strings.Contains(err.Error(), c.unknownKey) {
			t.Errorf("%s: Err = %v, expected the unknown key %q", name, err, c.unknownKey)
		}
	}
}

func TestUnknownConfigKeyDoesNotBlockUpdates(t *testing.T) {
	t.Parallel()
	ctx, config := newTestContext(t), coord.NewConfig(connect(t, zootest.Start(t)), "/config/shop")
	live, err := coord.WatchConfig(ctx, config, serviceSettings{})
	testutil.RequireNoError(t, err)
	defer live.Close()
	testutil.RequireNoError(t, config.Set(ctx, map[string]string{"typo": "1", "max_retries": "5"}))
	testutil.WaitUntil(t, "the first update", func() bool { return live.Load().MaxRetries == 5 && errors.Is(live.Err(), coord.ErrUnknownKey) })
	testutil.RequireNoError(t, config.Set(ctx, map[string]string{"max_retries": "6"}))
	testutil.WaitUntil(t, "the second update", func() bool { return live.Load().MaxRetries == 6 })
	testutil.RequireNoError(t, config.Set(ctx, map[string]string{"max-retries": "7"}))
	testutil.WaitUntil(t, "the conflict", func() bool { return strings.Contains(live.Err().Error(), "same field") })
	testutil.RequireNoError(t, config.Update(ctx, func(values map[string]string) error {
		delete(values, "typo")
		delete(values, "max_retries")
		return nil
	}))
	testutil.WaitUntil(t, "the repair", func() bool { return live.Load().MaxRetries == 7 && live.Err() == nil })
}
