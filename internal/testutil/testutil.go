// Package testutil holds the helpers that tests of several packages share.
package testutil

import (
	"context"
	"errors"
	"reflect"
	"testing"
	"time"
)

const (
	// Timeout bounds every wait in a test. It is long, so that only a hang exceeds it on a busy machine.
	Timeout = 60 * time.Second

	pollInterval = 10 * time.Millisecond
)

// WaitUntil polls condition until it is true. It fails the test, naming description, after Timeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	WaitUntilNoError(t, func() error {
		if condition() {
			return nil
		}
		return errors.New("expected that " + description)
	})
}

// WaitUntilNoError polls check until it returns nil. It fails the test with the last error after Timeout.
func WaitUntilNoError(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v: %v", Timeout, err)
		}
		time.Sleep(pollInterval)
	}
}

// NewContext returns a context that ends after timeout or with the test.
func NewContext(t testing.TB, timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// Must returns value, and panics if err is not nil. The stack trace names the failed set-up step.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// RequireNoError ends the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// AssertEqual reports a failure, naming the value, unless actual and expected are deeply equal.
func AssertEqual[T any](t testing.TB, name string, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("%s = %+v, expected %+v", name, actual, expected)
	}
}

// SkipIfShort skips a test that takes seconds, or that starts another program, under go test -short.
func SkipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("skipped by -short")
	}
}
