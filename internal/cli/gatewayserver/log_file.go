package gatewayserver

import (
	"bytes"
	"os"
	"sync"
	"syscall"
)

// LogFile is a line-oriented file that can be reopened after a rename, for log rotation.
// Only one goroutine may call Write. A blocked Write delays neither Reopen nor Close.
type LogFile struct {
	Path      string
	isMidLine bool // only Write uses it

	mu   sync.Mutex // not held during a write
	file *os.File
	next *os.File // replaces file at the next line boundary
}

// Reopen opens or creates the file at Path. After an error, the previous file stays in use.
func (l *LogFile) Reopen() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	flags := os.O_WRONLY | os.O_APPEND | os.O_CREATE
	if l.file != nil {
		flags |= syscall.O_NONBLOCK // Opening a FIFO would wait for a reader.
	}
	file, err := os.OpenFile(l.Path, flags, 0o640)
	if err != nil {
		return err
	}
	if l.file == nil {
		l.file = file
		return nil
	}
	l.next.Close()
	l.next = file
	return nil
}

// selectFile returns the file to write to, and whether another replaces it after the current line.
func (l *LogFile) selectFile() (file *os.File, isReplaced bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next != nil && !l.isMidLine {
		l.file.Close()
		l.file, l.next = l.next, nil
	}
	return l.file, l.next != nil
}

// Write implements io.Writer. It never splits a line between two files, even if p ends within a line.
func (l *LogFile) Write(p []byte) (writtenCount int, err error) {
	for err == nil && writtenCount < len(p) {
		chunk := p[writtenCount:]
		file, isReplaced := l.selectFile()
		if end := bytes.IndexByte(chunk, '\n') + 1; isReplaced && end > 0 {
			chunk = chunk[:end]
		}
		var count int
		count, err = file.Write(chunk)
		writtenCount += count
		l.isMidLine = err == nil && chunk[len(chunk)-1] != '\n'
	}
	return writtenCount, err
}

// Close closes the current file and any pending replacement.
func (l *LogFile) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.next.Close()
	l.file.Close()
}
