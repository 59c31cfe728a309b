package rig

// This file models how a current Consul refuses a request.

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// A permission is one right under Consul's ACLs, such as {"service", "write", "nomad"}.
type permission struct{ resource, access, name string }

// A target is the service or check that a call changes. The zero target is one that the model could not look up.
type target struct {
	// notFound is the text of the 404, if the agent has no such service or check.
	notFound string
	needs    permission
}

func (m *consulModel) registerCheck(c consulCall) Response {
	reply := m.forward(c)
	var check struct{ ServiceID string }
	if reply.Status == http.StatusOK || json.Unmarshal(c.body, &check) != nil {
		return reply
	}
	if check.ServiceID == "" {
		return m.namePermission(c, reply, permission{"node", "write", m.nodeName(c)})
	}
	service := m.findService(c, check.ServiceID)
	if service.notFound != "" {
		service.notFound = fmt.Sprintf("ServiceID %q does not exist", check.ServiceID)
	}
	return m.refuseChange(c, reply, service)
}

func (m *consulModel) updateCheck(c consulCall) Response {
	reply := m.forward(c)
	if reply.Status == http.StatusOK {
		return reply
	}
	return m.refuseChange(c, reply, m.findCheck(c, c.PathValue("id")))
}

// removeCheck looks the check up first, because with ACLs off the real agent answers 200 whether it had one or not.
func (m *consulModel) removeCheck(c consulCall) Response {
	check := m.findCheck(c, c.PathValue("id"))
	return m.refuseChange(c, m.forward(c), check)
}

func (m *consulModel) removeService(c consulCall) Response {
	service := m.findService(c, c.PathValue("id"))
	return m.refuseChange(c, m.forward(c), service)
}

func (m *consulModel) registerService(c consulCall) Response {
	reply := m.forward(c)
	var service struct{ Name string }
	if json.Unmarshal(c.body, &service) != nil {
		return reply
	}
	return m.namePermission(c, reply, permission{"service", "write", service.Name})
}

func (m *consulModel) useAgent(c consulCall) Response {
	reply := m.forward(c)
	if !lacksPermission(reply) {
		return reply
	}
	return m.namePermission(c, reply, permission{"agent", accessOf(c), m.nodeName(c)})
}

func (m *consulModel) useKey(c consulCall) Response {
	return m.namePermission(c, m.forward(c), permission{"key", accessOf(c), c.PathValue("key")})
}

func accessOf(c consulCall) string {
	if c.Method == http.MethodGet {
		return "read"
	}
	return "write"
}

// readOwnToken is the one route here on which a current Consul says more of an unknown token than "ACL not found".
func (m *consulModel) readOwnToken(c consulCall) Response {
	reply := m.forward(c)
	reply.Body = strings.Replace(reply.Body, "ACL not found", "token does not exist: ACL not found", 1)
	return reply
}

// authorize drops a prefix from the text of a 400. The real agent has the limit of 64 entries itself.
func (m *consulModel) authorize(c consulCall) Response {
	reply := m.forward(c)
	reply.Body = strings.TrimPrefix(reply.Body, "Bad request: ")
	return reply
}

// refuseChange follows the order of a current Consul. That refuses a bad request or an unknown
// token first, then an unknown service or check, and last a token that lacks the permission.
func (m *consulModel) refuseChange(c consulCall, reply Response, t target) Response {
	reachedTarget := reply.Status == http.StatusOK || reply.Status == http.StatusInternalServerError ||
		lacksPermission(reply)
	if t.notFound != "" && reachedTarget {
		return Response{http.StatusNotFound, reply.Header, t.notFound}
	}
	return m.namePermission(c, reply, t.needs)
}

const permissionDenied = "Permission denied"

func lacksPermission(reply Response) bool {
	return reply.Status == http.StatusForbidden && strings.HasSuffix(reply.Body, permissionDenied)
}

// namePermission adds to a "Permission denied" which token lacks which permission.
func (m *consulModel) namePermission(c consulCall, reply Response, needed permission) Response {
	if !lacksPermission(reply) || needed.name == "" {
		return reply
	}
	lacks := fmt.Sprintf("lacks permission '%s:%s' on %q", needed.resource, needed.access, needed.name)
	var token struct{ AccessorID string }
	if c.token() == "" {
		reply.Body += ": anonymous token " + lacks +
			". The anonymous token is used implicitly when a request does not specify a token."
	} else if m.ask(c, c.token(), "/v1/acl/token/self?stale", &token) == nil {
		reply.Body += fmt.Sprintf(": token with AccessorID '%s' %s", token.AccessorID, lacks)
	}
	return reply
}

func (m *consulModel) findService(c consulCall, id string) target {
	var services map[string]struct{ Service string }
	if m.ask(c, m.rootToken, "/v1/agent/services", &services) != nil {
		return target{}
	}
	service, found := services[id]
	if !found {
		return unknownTarget("service", id)
	}
	return target{needs: permission{"service", "write", service.Service}}
}

func (m *consulModel) findCheck(c consulCall, id string) target {
	var checks map[string]struct{ Node, ServiceName string }
	if m.ask(c, m.rootToken, "/v1/agent/checks", &checks) != nil {
		return target{}
	}
	check, found := checks[id]
	switch {
	case !found:
		return unknownTarget("check", id)
	case check.ServiceName == "":
		return target{needs: permission{"node", "write", check.Node}}
	}
	return target{needs: permission{"service", "write", check.ServiceName}}
}

func unknownTarget(kind, id string) target {
	const text = "Unknown %[1]s ID %[2]q. Ensure that the %[1]s ID is passed, not the %[1]s name."
	return target{notFound: fmt.Sprintf(text, kind, id)}
}

// nodeName returns "" if the real agent does not say.
func (m *consulModel) nodeName(c consulCall) string {
	var self struct{ Config struct{ NodeName string } }
	if m.ask(c, m.rootToken, "/v1/agent/self", &self) != nil {
		return ""
	}
	return self.Config.NodeName
}
