package rig

// This file models how a current Consul filters a list.

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

const filteredHeader = "X-Consul-Results-Filtered-By-ACLs"

func (m *consulModel) list(c consulCall) Response {
	reply := m.forward(c)
	if reply.Status == http.StatusOK && m.aclsHideEntries(c, c.URL.EscapedPath()) {
		reply.Header.Set(filteredHeader, "true")
	}
	return reply
}

// listServiceNames builds the names and their tags from the instances that the token may read and the filter matches.
// The real agent ignores a filter on this route, but applies the same filter to the instances of one service.
func (m *consulModel) listServiceNames(c consulCall) Response {
	reply := m.list(c)
	var all map[string][]string
	if reply.Status != http.StatusOK || json.Unmarshal([]byte(reply.Body), &all) != nil {
		return reply
	}
	query := "?stale&filter=" + url.QueryEscape(c.URL.Query().Get("filter"))
	tagsByName := map[string][]string{}
	for name := range all {
		path := "/v1/catalog/service/" + url.PathEscape(name)
		found := m.send(c.Context(), http.MethodGet, path+query, http.Header{"X-Consul-Token": {c.token()}}, nil)
		if found.Status == http.StatusMovedPermanently || strings.ContainsFunc(name, unicode.IsControl) {
			tagsByName[name] = all[name] // the real agent cannot be asked for this name, so it stays unfiltered
			continue
		}
		var instances []struct{ ServiceTags []string }
		if found.Status != http.StatusOK || json.Unmarshal([]byte(found.Body), &instances) != nil {
			return found // such as the refusal of a malformed filter
		}
		tags := []string{}
		for _, instance := range instances {
			tags = append(tags, instance.ServiceTags...)
		}
		if len(instances) > 0 {
			slices.Sort(tags)
			tagsByName[name] = slices.Compact(tags)
		}
		if m.aclsHideEntries(c, path) {
			reply.Header.Set(filteredHeader, "true")
		}
	}
	body, _ := json.Marshal(tagsByName) // strings always encode
	reply.Body = string(body)
	return reply
}

// aclsHideEntries reports whether a caller with a token sees fewer entries at the path than the root token does.
// It leaves the call's filter out, since a current Consul applies ACLs before the filter.
func (m *consulModel) aclsHideEntries(c consulCall, path string) bool {
	if m.rootToken == "" || c.token() == "" || c.token() == m.rootToken {
		return false
	}
	before, err := m.countEntries(c, m.rootToken, path)
	if err != nil {
		return false
	}
	visible, err := m.countEntries(c, c.token(), path)
	if err != nil || visible >= before {
		return false
	}
	// An entry may have been removed between the two counts.
	after, err := m.countEntries(c, m.rootToken, path)
	return err == nil && visible < after
}

func (m *consulModel) countEntries(c consulCall, token, path string) (int, error) {
	query := url.Values{"stale": {""}, "tag": c.URL.Query()["tag"]}
	var answer any
	err := m.ask(c, token, path+"?"+query.Encode(), &answer)
	if !strings.HasPrefix(path, "/v1/catalog/node/") && !strings.HasPrefix(path, "/v1/catalog/node-services/") {
		return length(answer), err
	}
	node, _ := answer.(map[string]any)
	if node["Node"] == nil {
		return 0, err
	}
	return 1 + length(node["Services"]), err // the node, and its services
}

// length returns the number of entries in a decoded JSON array or object, and 0 for null.
func length(value any) int {
	switch entries := value.(type) {
	case []any:
		return len(entries)
	case map[string]any:
		return len(entries)
	}
	return 0
}
