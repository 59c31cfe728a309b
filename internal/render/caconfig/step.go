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
  {{- if and (hasSuffix [[ quote .Suffix ]] (lower .)) (not (has (lower .) (list[[ range .Shared ]] [[ quote . ]][[ end ]]))) }}
    {{- $named = append $named (lower .) }}
  {{- end }}
{{- end }}{{ end }}
{{- if and $named (not (has $host $named)) }}
  {{- fail (printf "the agent's certificate names %s, not %s" (join ", " $named) $host) }}
{{- end }}
[[- if not .AnyNode ]]
{{- if not (or $node $named) }}
  {{- fail "nothing says which node this is: set node in the provisioner's templateData, or use X5C with a certificate that names the node" }}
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
	cert, first := g.certificate(), g.Names[0]
	usages := usagesOf(cert)
	data := struct {
		URIPattern, Allowed, Node, Suffix, CommonName string
		Shared, KeyUsage, ExtKeyUsage                 []string
		AnyNode                                       bool
	}{
		Suffix: strings.TrimPrefix(first.Host(), first.Node()), CommonName: cert.Subject.CommonName,
		Shared: sharedHosts(first.Region()), KeyUsage: usages.key, ExtKeyUsage: usages.extended, AnyNode: g.Binding == AnyNode,
	}
	if g.Binding == OneNode {
		data.Node = first.Node()
	}
	var allowed, patterns []string
	for _, name := range g.Names {
		shape := uriWithNode(name, "NODE")
		allowed = append(allowed, shape)
		patterns = append(patterns, strings.Replace(regexp.QuoteMeta(shape), "NODE", `[a-z0-9_.-]+`, 1))
	}
	data.Allowed, data.URIPattern = strings.Join(allowed, " and "), "^("+strings.Join(patterns, "|")+")$"

	t, err := template.New("").Delims("[[", "]]").Funcs(template.FuncMap{"quote": strconv.Quote, "json": toJSON}).Parse(stepTemplate)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = t.Execute(&text, data)
	return text.Bytes(), err
}

func toJSON(value any) (string, error) {
	text, err := json.Marshal(value)
	return string(text), err
}
