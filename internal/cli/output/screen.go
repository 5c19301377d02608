package output

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

// IsTerminal reports whether w is a terminal.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Screen displays successive frames. With InPlace, which needs a terminal, each overwrites the previous one.
type Screen struct {
	Writer    io.Writer
	InPlace   bool
	lastFrame string
}

// Run displays the result of render immediately and every interval, until ctx is done or render fails.
func (s *Screen) Run(ctx context.Context, interval time.Duration, render func() (string, error)) error {
	if s.InPlace {
		fmt.Fprint(s.Writer, "\x1b[?1049h") // the alternate screen
		defer fmt.Fprint(s.Writer, "\x1b[?1049l")
	}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		frame, err := render()
		if ctx.Err() != nil {
			return nil
		}
		if err == nil {
			err = s.showFrame(frame)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

func (s *Screen) showFrame(frame string) error {
	repeated := frame == s.lastFrame
	s.lastFrame = frame
	switch {
	case s.InPlace: // even if repeated, since the window may have been resized
		// Line wrapping is disabled and "next line" does not scroll, so the frame is clipped to any window size.
		const start, nextLine, end = "\x1b[?7l\x1b[H\x1b[2K", "\x1b[E\x1b[2K", "\x1b[J\x1b[?7h"
		footer := fmt.Sprintf("(%d lines; Ctrl-C quits)", strings.Count(frame, "\n"))
		frame = start + strings.ReplaceAll(frame+"\n", "\n", nextLine) + footer + end
	case repeated:
		return nil
	default:
		frame += "\n"
	}
	_, err := io.WriteString(s.Writer, frame)
	return err
}
