export CGO_ENABLED := 0

# These leave out the databases of step-ca's server, which its client package links.
NO_DATABASES := nobadger,nobbolt,nomysql,nopgx

.PHONY: build test test-race test-race-all test-matrix test-current-consul lint peers soak bench fuzz mutants chaos

build:
	go build -tags=$(NO_DATABASES) -o bin/ ./cmd/...

peers:
	scripts/peers.sh test

# Tests mostly wait for their peers, so more run at once than there are cores.
test: peers
	go test -count=1 -p 4 -parallel 4 -timeout 15m ./...

# The unit tests of what runs concurrently. The others are slow under the detector, and test-race-all has them.
SEQUENTIAL := /(test|cmd|internal/(node|nomad|pki|trust))(/|$$)
test-race: peers
	CGO_ENABLED=1 go test -race -tags=$(NO_DATABASES) -count=1 -p 4 -parallel 4 -timeout 15m $$(go list ./... | grep -Ev '$(SEQUENTIAL)')

test-race-all: peers
	CGO_ENABLED=1 go test -race -tags=$(NO_DATABASES) -count=1 -p 2 -parallel 4 -timeout 40m ./...

# The main job and "up" on each Nomad that we support, and the arm64 programs under qemu.
NOMADS ?= 1.7.7 1.9.7 1.11.3
test-matrix: peers
	scripts/peers.sh matrix
	for version in $(NOMADS); do \
		echo "Nomad $$version" && TEST_NOMAD=$$version go test -count=1 -parallel 4 -timeout 15m ./test/mainjob ./test/up || exit; \
	done
	go test -tags=matrix -count=1 -timeout 15m ./test/arm64

# The heartbeat, "verify", "down" and "fleet", through the model of a current Consul in test/rig/consulmodel.go.
# It skips the slow tests that are about something other than Consul's replies.
SLOW := AKillAtEachStep|Staging|ThePage|TheAgents|TheEndsOf|WaitsForItsQuorum|WhatHasStopped|TellEachFaultApart
test-current-consul: peers
	TEST_CONSUL=current go test -count=1 -p 4 -parallel 4 -timeout 15m -skip '$(SLOW)' \
		./test/failsafe ./test/up ./test/check ./test/fleet
	TEST_CONSUL=current go test -count=1 -parallel 4 -timeout 15m -run '^TestConsul' ./test/checkers

lint:
	scripts/peers.sh lint
	scripts/lint.sh

soak: peers
	go test -tags=soak -count=1 -timeout 30m -run Soak -v ./test/renewal ./test/failsafe ./test/peers

# One package at a time, so that nothing else runs beside a measurement.
bench: peers
	scripts/peers.sh bench
	go test -tags=bench -p 1 -timeout 40m -run '^$$' -bench . -benchtime 1x ./...

FUZZTIME ?= 2m
fuzz:
	scripts/fuzz.sh $(FUZZTIME)

mutants:
	go test -count=1 -parallel 4 -timeout 60m -v ./test/mutants -mutate

# SHARDS clusters share the FAULTS, side by side. SEED=0 picks a new seed. KINDS, with commas between
# them, limits the run to those kinds of fault in test/chaos/deck_test.go. test/chaos/doc_test.go has the method.
SEED ?= 0
FAULTS ?= 300
SHARDS ?= 2
chaos: peers
	go test -tags=chaos -count=1 -parallel 16 -timeout 3h -v ./test/chaos \
		-seed=$(SEED) -faults=$(FAULTS) -shards=$(SHARDS) -kinds=$(KINDS)

include $(wildcard deploy/*.mk)

# Real systemd and a real kubelet. It needs root, user namespaces and ID-mapped mounts, and stays out of CI.
# It builds a Debian tree through scripts/confine.sh, which cuts a command off from the host,
# and boots the tree in containers whose root is an unprivileged user outside.
.PHONY: test-system
test-system: peers
	scripts/peers.sh dist release system
	go test -tags=system -count=1 -p 1 -timeout 90m -run System -v ./test/...
