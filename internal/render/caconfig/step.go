package caconfig

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template"
)

// sharedHosts returns the DNS names that look like a node's, but that "nomad tls" puts in many certificates.
func sharedHosts(region string) []string {
	suffix := "." + region + ".nomad"
	return []string{"server" + suffix, "client" + suffix, "cli" + suffix}
}

// IsShared reports whether a name in an agent's certificate is shared by many agents, and so identifies no node.
func IsShared(host, region string) bool {
	return slices.Contains(sharedHosts(region), strings.ToLower(host))
}

// stepTemplate generates step-ca's template: we fill in the [[ ]] actions, and
// step-ca runs the {{ }} ones. It must start with a brace, or step-ca would
// decode an inline template as base64.
const stepTemplate = `{
{{- /* The token must ask for one URI, of an allowed role in this region. */}}
{{- $uri := "" }}
{{- if eq (len .SANs) 1 }}{{ $uri = (first .SANs).Value }}{{ end }}
{{- if not (regexMatch [[ quote .URIPattern ]] $uri) }}
  {{- fail [[ printf "this provisioner signs only %s" .Allowed | quote ]] }}
{{- end }}
{{- $host := (urlParse $uri).host }}

{{- /* A provisioner with a node signs for that node alone. */}}
{{- $node := [[ if .Node ]][[ quote .Node ]][[ else ]]default "" .node | toString | lower[[ end ]] }}
{{- if and $node (ne $host (print $node [[ quote .Suffix ]])) }}
  {{- fail (printf "this provisioner signs only for the node %s" $node) }}
{{- end }}

{{- /* So does an X5C certificate that names a node. */}}
{{- $named := list }}
{{- with .AuthorizationCrt }}{{ range .DNSNames }}
  {{- if and (hasSuffix [[ quote .Suffix ]] (lower .)) ` +
	`(not (has (lower .) (list[[ range .Shared ]] [[ quote . ]][[ end ]]))) }}
    {{- $named = append $named (lower .) }}
  {{- end }}
{{- end }}{{ end }}
{{- if and $named (not (has $host $named)) }}
  {{- fail (printf "the agent's certificate names %s, not %s" (join ", " $named) $host) }}
{{- end }}
[[- if not .AnyNode ]]
{{- if not (or $node $named) }}
  {{- fail "nothing says which node this is: set node in the provisioner's templateData, ` +
	`or use X5C with a certificate that names the node" }}
{{- end }}
[[- end ]]
  "subject": {"commonName": [[ json .CommonName ]]},
  "uris": [{{ toJson $uri }}],
  "keyUsage": [[ json .KeyUsage ]],
  "unknownExtKeyUsage": [[ json .ExtKeyUsage ]],
  "basicConstraints": {"isCA": false}
}
`

// StepTemplate returns a provisioner's X.509 template. A template cannot bound
// the lifetime: the provisioner's claims do.
func (g Grant) StepTemplate() ([]byte, error) {
	functions := template.FuncMap{"quote": strconv.Quote, "json": toJSON}
	t, err := template.New("").Delims("[[", "]]").Funcs(functions).Parse(stepTemplate)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = t.Execute(&text, g.stepValues())
	return text.Bytes(), err
}

// stepValues are what the [[ ]] actions of stepTemplate fill in.
type stepValues struct {
	// URIPattern matches the URIs that may be signed, and Allowed describes them for a refusal.
	URIPattern, Allowed string
	// Node is the only node that may be named, or "" if the credential decides.
	Node    string
	AnyNode bool
	// Suffix is the part of a host after the node's name.
	Suffix string
	// Shared are the hosts that identify no node.
	Shared                []string
	CommonName            string
	KeyUsage, ExtKeyUsage []string
}

func (g Grant) stepValues() stepValues {
	var allowed, patterns []string
	for _, name := range g.Names {
		uri := uriWithNode(name, "NODE")
		allowed = append(allowed, uri)
		patterns = append(patterns, strings.Replace(regexp.QuoteMeta(uri), "NODE", `[a-z0-9_.-]+`, 1))
	}
	first := g.Names[0]
	cert := g.certificate()
	usages := usagesOf(cert)
	values := stepValues{
		URIPattern:  "^(" + strings.Join(patterns, "|") + ")$",
		Allowed:     strings.Join(allowed, " and "),
		AnyNode:     g.Binding == AnyNode,
		Suffix:      strings.TrimPrefix(first.Host(), first.Node()),
		Shared:      sharedHosts(first.Region()),
		CommonName:  cert.Subject.CommonName,
		KeyUsage:    usages.key,
		ExtKeyUsage: usages.extended,
	}
	if g.Binding == OneNode {
		values.Node = first.Node()
	}
	return values
}

func toJSON(value any) (string, error) {
	text, err := json.Marshal(value)
	return string(text), err
}
