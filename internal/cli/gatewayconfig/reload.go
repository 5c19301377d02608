package gatewayconfig

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/usherlb/usher/gateway"
)

// Reload applies f to gw, unless f is truncated or differs from running in a key that needs a restart.
func (f *File) Reload(gw *gateway.Gateway, running *File) error {
	err := f.checkTruncation(running)
	if err != nil {
		return err
	}
	requireUnchanged := func(key string, isUnchanged bool) error {
		if isUnchanged {
			return nil
		}
		return NewKeyError(key, errors.New("changes only with a restart"))
	}
	err = cmp.Or(requireUnchanged("listen", running.Listen == f.Listen), requireUnchanged("admin", running.Admin == f.Admin),
		requireUnchanged("zk", running.ZK == f.ZK), requireUnchanged("zk_security", running.ZKSecurity == f.ZKSecurity),
		requireUnchanged("metrics", running.Metrics == f.Metrics), requireUnchanged("admin_token_file", running.AdminTokenFile == f.AdminTokenFile),
		requireUnchanged("access_log", running.AccessLogFile == f.AccessLogFile), requireUnchanged("state_dir", running.StateDir == f.StateDir))
	if err == nil {
		err = gw.Reload(f.Config)
	}
	return f.AddSourcePosition(err)
}

// checkTruncation rejects a file that appears to be an interrupted write of running, the active file.
// Deleting the last lines on purpose is accepted, unless that removes a whole section.
func (f *File) checkTruncation(running *File) error {
	if f.doc.Root == nil && running.doc.Root != nil {
		return fmt.Errorf(`%s is empty; to remove every setting, write "{}"`, f.doc.Name)
	}
	removed, isPrefix := bytes.CutPrefix(running.text, f.text)
	if !isPrefix {
		return nil
	}
	const advice = `so it appears truncated; if it is complete, end it with a line "..."`
	restOfLine, _, _ := bytes.Cut(removed, []byte("\n"))
	if !bytes.HasSuffix(f.text, []byte("\n")) && len(bytes.TrimSpace(restOfLine)) > 0 {
		return fmt.Errorf("%s ends in the middle of a line of the running file, %s", f.doc.Name, advice)
	}
	for _, key := range []string{"tls", "routes", "services"} {
		if running.doc.HasEntries(key) && !f.doc.HasEntries(key) {
			return fmt.Errorf("%s is the running file up to its %q section, %s", f.doc.Name, key, advice)
		}
	}
	return nil
}
