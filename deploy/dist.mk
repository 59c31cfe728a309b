# 1.2.0 at a tag, 1.2.0+3.gabc1234 three commits later, and 0.0.0+gabc1234 if there is no tag.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*-g[0-9a-f]*\)$$/+\1/; s/-g/.g/' | grep . \
	|| echo "0.0.0+g$$(git rev-parse --short HEAD 2>/dev/null || echo unknown)")

# goreleaser's own commit date is the present time in a clone that has no remote.
# It builds one program at a time, since an archive lists them in the order in which they finish.
GORELEASER = PATH="$(CURDIR)/.peers/bin:$$PATH" COMMIT_TIMESTAMP=$$(git log -1 --format=%ct) \
	COMMIT_DATE=$$(TZ=UTC git log -1 --format=%cd --date=format-local:%Y-%m-%dT%H:%M:%SZ) goreleaser \
	release --clean --parallelism 1

# Archives, packages, SBOMs and checksums in dist/. Nothing is signed or published.
.PHONY: dist release
dist:
	scripts/peers.sh dist
	VERSION='$(VERSION)' $(GORELEASER) --snapshot --skip=sign

# The same files for the tag that is checked out, signed and published. The release workflow runs this.
release:
	scripts/peers.sh dist release
	$(GORELEASER)
