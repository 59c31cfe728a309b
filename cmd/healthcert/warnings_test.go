package main

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAWarningIsOnePlainLine(t *testing.T) {
	var out strings.Builder
	log := slog.New(warningHandler{out: &out}).With("identity", "consul")
	log.Info("issued")
	log.Warn(`run "healthcert up"`, "error", "one\ntwo\x1b[2J")
	rig.Equal(t, out.String(), `warning: run "healthcert up" (error=one two [2J) (identity=consul)`+"\n")
}
