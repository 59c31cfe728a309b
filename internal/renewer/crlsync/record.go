package crlsync

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

const recordSuffix = ".json"

// errNotStored is wrapped by the error for a good CRL whose entries are not all in the store.
var errNotStored = errors.New("its entries cannot be stored")

// A record is what a source has given so far, and how its latest fetch went. It is
// on disk, so that status, verify and a renewer run by a timer all report the same.
type record struct {
	Source      config.CRLSource `json:"source"`
	Error       string           `json:"error,omitempty"`
	LastSuccess time.Time        `json:"last_success,omitzero"`
	// NotStored is the Error of a CRL whose entries could not be stored. It stays until another CRL's could.
	NotStored string `json:"not_stored,omitempty"`
	// Newest holds each signer's newest full CRL, and its newest delta.
	Newest []seenCRL `json:"newest,omitempty"`
	// Latest is the same for the last fetch that gave any.
	Latest []seenCRL `json:"latest,omitempty"`

	// failure is Error as a value. Only the fetch itself has it.
	failure error
}

// A seenCRL is a CRL whose entries are in the store.
type seenCRL struct {
	Signer revocation.KeyID `json:"signer"`
	revocation.Edition
}

func seen(list *revocation.CRL) seenCRL {
	return seenCRL{revocation.KeyIDOf(list.Signer), list.Edition}
}

// isLike reports whether two CRLs are of one series, so that one of them is the newer.
func (c seenCRL) isLike(other seenCRL) bool {
	return c.Signer == other.Signer && c.IsDelta() == other.IsDelta()
}

// withNewest returns the list with c, unless it has a newer CRL of that series.
func withNewest(list []seenCRL, c seenCRL) []seenCRL {
	i := slices.IndexFunc(list, c.isLike)
	if i < 0 {
		return append(slices.Clip(list), c)
	} else if c.Compare(list[i].Edition) > 0 {
		return slices.Replace(slices.Clone(list), i, i+1, c)
	}
	return list
}

// mayAdd reports whether a CRL may be added to the store. That also repairs its signer's file,
// so where entries may have been lost, a delta or an older CRL would let its sender choose which stay lost.
func (r record) mayAdd(c seenCRL, store revocation.Store) bool {
	signer := store.Signer(c.Signer)
	hadEntries := slices.ContainsFunc(r.Newest, func(earlier seenCRL) bool { return earlier.Signer == c.Signer })
	if signer == nil && !hadEntries || signer != nil && signer.Damage == nil {
		return true
	}
	isNewer := func(earlier seenCRL) bool { return c.isLike(earlier) && earlier.Compare(c.Edition) > 0 }
	return !c.IsDelta() && !slices.ContainsFunc(r.Newest, isNewer)
}

// after returns the record after a fetch that gave crls, and failed if failure is set.
func (r record) after(crls []seenCRL, failure error) record {
	var given []seenCRL
	for _, c := range crls {
		given, r.Newest = withNewest(given, c), withNewest(r.Newest, c)
	}
	for _, c := range given {
		if newest := r.Newest[slices.IndexFunc(r.Newest, c.isLike)]; c.Compare(newest.Edition) < 0 {
			failure = errors.Join(failure,
				fmt.Errorf("it has %s, which is older than %s; publish the newest again", c.Edition, newest.Edition))
		}
	}
	if given != nil {
		r.Latest = given
	}
	r.failure = failure
	if failure == nil {
		r.Error, r.LastSuccess = "", time.Now().UTC()
	} else {
		r.Error = fmt.Sprintf("%.2000s", strings.ReplaceAll(failure.Error(), "\n", "; "))
	}
	if errors.Is(failure, errNotStored) {
		r.NotStored = r.Error
	} else if len(crls) > 0 {
		r.NotStored = ""
	}
	return r
}

// sourceID starts the name of a source's record.
func sourceID(source config.CRLSource) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(source)))
}

func (m *Mirror) readRecord(source config.CRLSource) record {
	r := m.readRecordByID(sourceID(source))
	r.Source = source
	return r
}

// readRecordByID takes a missing or damaged file to mean that the source was never fetched.
func (m *Mirror) readRecordByID(id string) (r record) {
	data, err := readfile.Bytes(filepath.Join(m.config.StoreDir(), id+recordSuffix), readfile.MaxConfig)
	if err != nil || json.Unmarshal(data, &r) != nil {
		return record{}
	}
	return r
}

func writeRecord(editor *revocation.Editor, id string, r record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return editor.Write(id+recordSuffix, append(data, '\n'))
}
