package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestArchivesKeepContentsAndModes(t *testing.T) {
	files := append([]file{{"usher", 0o755, []byte("program")}}, testutil.Must(readDocumentation(os.DirFS("../..")))...)
	zipped := testutil.Must(packZip("top", files))
	zipReader := testutil.Must(zip.NewReader(bytes.NewReader(zipped), int64(len(zipped))))
	tarReader := tar.NewReader(testutil.Must(gzip.NewReader(bytes.NewReader(testutil.Must(packTar("top", files))))))
	for i, f := range files {
		name := "top/" + f.name
		zipData := testutil.Must(fs.ReadFile(zipReader, name))
		if zipReader.File[i].Mode() != f.mode || !bytes.Equal(zipData, f.data) {
			t.Errorf("zip: %s has changed", f.name)
		}
		header := testutil.Must(tarReader.Next())
		tarData := testutil.Must(io.ReadAll(tarReader))
		if header.Name != name || header.FileInfo().Mode() != f.mode || !bytes.Equal(tarData, f.data) {
			t.Errorf("tar: %s has changed", f.name)
		}
	}
}

func TestInvalidArgumentsAreReported(t *testing.T) {
	for _, c := range []struct{ version, targets, expected string }{
		{"", "linux/amd64", "-version"},
		{"v1.0.0 final", "linux/amd64", "-version"},
		{"v1.0.0", "", "-targets"},
		{"v1.0.0", "linux/amd64 macos", `unknown target "macos"`},
		{"v1.0.0", "linux/amd64", "root of the repository"},
	} {
		if err := buildRelease(c.version, strings.Fields(c.targets), t.TempDir()); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%+v: error = %v", c, err)
		}
	}
}
