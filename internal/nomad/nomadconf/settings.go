package nomadconf

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	hclparser "github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/token"
	jsonparser "github.com/hashicorp/hcl/json/parser"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// A key is a setting's place in Nomad's config, as in "tls.ca_file".
type key string

// A setting is a value, with the file and line that set it.
type setting struct {
	text string
	list []string
	file string
	line int
}

func (s setting) errorf(format string, args ...any) error {
	if s.file == "" {
		return fmt.Errorf(format, args...)
	}
	place := s.file
	if s.line > 0 {
		place += ":" + strconv.Itoa(s.line)
	}
	return fmt.Errorf("%s: %w", place, fmt.Errorf(format, args...))
}

// settings is one file, or several merged, flattened to its scalars and lists.
type settings map[key]setting

func (s settings) text(k key, fallback string) string {
	if v := s[k].text; v != "" {
		return v
	}
	return fallback
}

// firstSet returns preferred if it has a value, and otherwise fallback.
func (s settings) firstSet(preferred, fallback key) key {
	if s[preferred].text != "" {
		return preferred
	}
	return fallback
}

func (s settings) boolean(k key, fallback bool) bool {
	if v, err := strconv.ParseBool(s[k].text); err == nil {
		return v
	}
	return fallback
}

// merge applies a later file to s as Nomad does. An empty value changes nothing, tags
// add up, and a few booleans stay on once any file has turned them on.
func (s settings) merge(later settings) {
	for k, v := range later {
		isEmpty := v.text == "" || (strings.HasPrefix(string(k), "ports.") && v.text == "0")
		switch {
		case k == "consul.tags":
			v.list = append(s[k].list, v.list...)
		case isEmpty:
			continue
		case staysOn(k) && s.boolean(k, false):
			continue
		}
		s[k] = v
	}
}

// staysOn reports whether k is a boolean that a later file cannot turn off.
func staysOn(k key) bool {
	return slices.Contains([]key{
		"server.enabled", "client.enabled",
		"tls.http", "tls.rpc", "tls.verify_https_client", "tls.verify_server_hostname",
	}, k)
}

func parse(path string, text []byte) (s settings, err error) {
	if err := readfile.CheckNesting(text); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// The HCL 1 parser panics on some malformed literals.
	defer func() {
		if p := recover(); p != nil {
			s, err = nil, fmt.Errorf(`%s has a malformed value; check it with "nomad config validate"`, path)
		}
	}()
	// Vault's client brings a fork of HCL 1 that refuses a repeated key by default. Nomad takes the last.
	parseFile := hclparser.ParseDontErrorOnDuplicateKeys
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		parseFile = jsonparser.Parse
	}
	file, err := parseFile(text)
	if err != nil {
		return nil, fmt.Errorf(`%s: %w; check it with "nomad config validate"`, path, err)
	}
	root, ok := file.Node.(*ast.ObjectList)
	if !ok {
		return nil, errors.New(path + " is not a Nomad config")
	}
	s = settings{}
	for _, item := range root.Items {
		block := settings{}
		block.add(path, "", item)
		if !strings.EqualFold(literal(item.Keys[0].Token), "consul") {
			maps.Copy(s, block)
			continue
		}
		s[consulMentioned] = setting{text: "true"}
		// Nomad merges the consul blocks of one file as it merges files. The agent registers
		// only in the default cluster, so those of Nomad Enterprise's other clusters are skipped.
		if block.text("consul.name", "default") == "default" {
			s.merge(block)
		}
	}
	return s, nil
}

// maxKey is far longer than any key that healthcert reads.
// Skipping longer ones keeps the work linear in the file's size.
const maxKey = 100

func (s settings) add(path string, prefix key, item *ast.ObjectItem) {
	k := prefix
	for _, part := range item.Keys {
		if k == chrootEnv { // a path keeps its case, and may be long
			s[k+key("."+literal(part.Token))] = setting{text: literal(part.Token), file: path}
			return
		}
		k += key("." + strings.ToLower(literal(part.Token)))
		if len(k) > maxKey {
			return
		}
	}
	s.addValue(path, key(strings.TrimPrefix(string(k), ".")), item.Val)
}

func (s settings) addValue(path string, k key, node ast.Node) {
	found := setting{file: path, line: max(node.Pos().Line, 1)}
	switch v := node.(type) {
	case *ast.LiteralType:
		found.text = valueText(k, v.Token)
		found.list = []string{found.text} // Nomad takes one value as a list of one
		s[k] = found
	case *ast.ObjectType:
		for _, item := range v.List.Items {
			s.add(path, k, item)
		}
	case *ast.ListType:
		found.list = s[k].list // the lists of a repeated key add up
		for _, element := range v.List {
			if l, ok := element.(*ast.LiteralType); ok {
				found.list = append(found.list, valueText(k, l.Token))
				s[k] = found
			} else {
				s.addValue(path, k, element)
			}
		}
	}
}

// valueText returns a value as text. In the consul and ports blocks, Nomad reads
// 0x10 as 16, true as 1, and an empty string for a boolean as false.
func valueText(k key, t token.Token) string {
	block, _, _ := strings.Cut(string(k), ".")
	switch {
	case block != "consul" && block != "ports":
		return literal(t)
	case literal(t) == "" && (k == "consul.auto_advertise" || k == "consul.ssl" || k == "consul.verify_ssl"):
		return "0"
	case t.Type == token.BOOL:
		return map[string]string{"false": "0", "true": "1"}[t.Text]
	}
	return fmt.Sprint(t.Value())
}

func literal(t token.Token) string {
	if t.Type == token.STRING || t.Type == token.HEREDOC {
		return fmt.Sprint(t.Value())
	}
	return t.Text
}
