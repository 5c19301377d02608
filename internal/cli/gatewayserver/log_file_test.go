package gatewayserver

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestRotationSplitsNoLine(t *testing.T) {
	t.Parallel()
	log := LogFile{Path: filepath.Join(t.TempDir(), "access.log")}
	defer log.Close()
	for _, piece := range []string{"one\ntw", "o", "\nthree\n"} {
		if err := log.Reopen(); err != nil {
			t.Fatal(err)
		}
		testutil.Must(log.Write([]byte(piece)))
		log.Path += ".next"
	}
	first := strings.ReplaceAll(log.Path, ".next", "")
	if old, current := testutil.Must(os.ReadFile(first)), testutil.Must(os.ReadFile(first+".next.next")); string(old) != "one\ntwo\n" || string(current) != "three\n" {
		t.Errorf("the files hold %q and %q", old, current)
	}
}
