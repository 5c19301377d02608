package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"
)

// documentationFiles are included in every archive. They are patterns instead of
// directories, so that a key or a data file in the working tree is excluded.
var documentationFiles = []string{
	"README.md", "CHANGELOG.md", "docs/*.md", "docs/*.svg", "docs/*.png",
	"examples/gateway.yaml", "examples/deploy/*.service",
}

// fileTime is fixed, so that the same sources and toolchain give the same checksums.
var fileTime = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

type file struct {
	name string
	mode fs.FileMode
	data []byte
}

func readDocumentation(repository fs.FS) ([]file, error) {
	var files []file
	for _, pattern := range documentationFiles {
		names, err := fs.Glob(repository, pattern)
		if err != nil {
			return nil, err
		}
		if len(names) == 0 {
			return nil, fmt.Errorf("no file matches %s", pattern)
		}
		for _, name := range names {
			data, err := fs.ReadFile(repository, name)
			if err != nil {
				return nil, err
			}
			files = append(files, file{name, 0o644, data})
		}
	}
	return files, nil
}

// packTar returns a compressed tar archive that has the files under dir.
func packTar(dir string, files []file) ([]byte, error) {
	var archive bytes.Buffer
	compressor := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressor)
	for _, f := range files {
		header := tar.Header{Name: path.Join(dir, f.name), Mode: int64(f.mode), Size: int64(len(f.data)), ModTime: fileTime}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := errors.Join(w.Close(), compressor.Close())
	return archive.Bytes(), err
}

// packZip returns a zip archive that has the files under dir.
func packZip(dir string, files []file) ([]byte, error) {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for _, f := range files {
		header := zip.FileHeader{Name: path.Join(dir, f.name), Method: zip.Deflate, Modified: fileTime}
		header.SetMode(f.mode)
		entry, err := w.CreateHeader(&header)
		if err != nil {
			return nil, err
		}
		if _, err := entry.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
