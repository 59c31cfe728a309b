# 1.2.0 at a tag, 1.2.0+3.gabc1234 three commits later, and 0.0.0+gabc1234 if there is no tag.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*-g[0-9a-f]*\)$$/+\1/; s/-g/.g/' | grep . \
	|| echo "0.0.0+g$$(git rev-parse --short HEAD 2>/dev/null || echo unknown)")

# Archives, packages and checksums in dist/. Nothing is published.
.PHONY: dist
dist:
	scripts/peers.sh dist
	PATH="$(CURDIR)/.peers/bin:$$PATH" VERSION='$(VERSION)' goreleaser release --snapshot --clean
