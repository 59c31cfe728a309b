package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"unicode"
)

// warnings returns the log of a command that a person runs and reads. Each warning is one plain line.
// Lines of progress are left out, since the command's output says the same.
func warnings() *slog.Logger { return slog.New(warningHandler{out: os.Stderr}) }

type warningHandler struct {
	out   io.Writer
	attrs []slog.Attr
}

func (warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}

func (h warningHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningHandler{h.out, slices.Concat(h.attrs, attrs)}
}

func (h warningHandler) WithGroup(string) slog.Handler { return h }

func (h warningHandler) Handle(_ context.Context, record slog.Record) error {
	record.AddAttrs(h.attrs...)
	parts := []string{record.Message}
	for attr := range record.Attrs {
		parts = append(parts, "("+attr.String()+")")
	}
	_, err := fmt.Fprintln(h.out, "warning:", strings.Map(printable, strings.Join(parts, " ")))
	return err
}

// printable keeps a file's name or a server's answer from starting a line, or from steering the terminal.
func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return ' '
}
