// Package hclfile reads a config file in HCL or JSON key by key, and reports all
// its mistakes at once, each with its line. It knows nothing of what the keys mean.
package hclfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

const maxProblems = 10

// An Error is a fault in a config file, which the programs answer with exit code 2.
type Error struct{ Err error }

func (e *Error) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// A Source is a block's content with its paths made absolute, ready to be copied into another file.
type Source struct {
	Type   string
	Labels []string
	Keys   []SourceKey
	Blocks []*Source
}

// A SourceKey is one key of a Source.
type SourceKey struct {
	Name  string
	Value cty.Value
}

// A file gathers the problems of all its blocks, so that one run reports them all.
type file struct {
	path     string
	data     []byte
	blocks   []*Block
	paths    []string // every path that the file names
	problems []error
}

// A Block is a block of the file, or the file's top level. The code that reads it
// is its schema: Finish reports every key that nobody asked for.
type Block struct {
	file   *file
	rest   hcl.Body // what has not been read yet
	line   int
	known  []string       // the names that the reader has asked for
	lines  map[string]int // the line of each key that has been read
	Source *Source        // what has been read so far
}

// Parse returns the top level of data, which is the content of the file at path.
func Parse(path string, data []byte) (*Block, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, &Error{err}
	}
	f := &file{path: path, data: readfile.Decode(data)}
	if err := checkDepth(f.data); err != nil {
		return nil, &Error{fmt.Errorf("%s: %w", path, err)}
	}
	var parsed *hcl.File
	var diags hcl.Diagnostics
	if IsJSON(f.data) {
		parsed, diags = hcljson.Parse(f.data, path)
	} else {
		parsed, diags = hclsyntax.ParseConfig(f.data, path, hcl.InitialPos)
	}
	if diags.HasErrors() && isJSONAfterComments(f.data) {
		return nil, &Error{f.errorAt(1,
			"JSON has no comments; remove those before the first brace, or write the file as HCL")}
	}
	if diags.HasErrors() {
		f.report(diags[:1]) // the rest follow from the first
		return nil, &Error{f.problems[0]}
	}
	return f.newBlock(parsed.Body, 1, &Source{}), nil
}

// IsJSON tells the two syntaxes apart by content, whatever the file is called.
func IsJSON(text []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) }

func isJSONAfterComments(text []byte) bool {
	return regexp.MustCompile(`^(\s*(#|//).*\n)+\s*\{`).Match(text)
}

func (f *file) newBlock(body hcl.Body, line int, source *Source) *Block {
	b := &Block{file: f, rest: body, line: line, lines: map[string]int{}, Source: source}
	f.blocks = append(f.blocks, b)
	return b
}

// File returns the absolute path of the file.
func (b *Block) File() string { return b.file.path }

// Paths returns every path that has been read from the file.
func (b *Block) Paths() []string { return b.file.paths }

// Resolve makes a path absolute, taking a relative one from the file's directory.
func (b *Block) Resolve(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(filepath.Dir(b.file.path), path)
}

func (f *file) errorAt(line int, message string) error {
	return fmt.Errorf("%s:%d: %s", f.path, line, message)
}

func (f *file) report(diags hcl.Diagnostics) {
	for _, d := range diags {
		line := 1
		if d.Subject != nil {
			line = d.Subject.Start.Line
		}
		f.problems = append(f.problems, f.errorAt(line, d.Summary+": "+d.Detail))
	}
}

// Fail records a problem at a key's line, or at the block's if the key is absent or "".
func (b *Block) Fail(key, format string, args ...any) {
	line := cmp.Or(b.lines[key], b.line)
	b.file.problems = append(b.file.problems, b.file.errorAt(line, fmt.Sprintf(format, args...)))
}

// Reject fails a block of an unknown kind, whose keys are then not worth reporting.
func (b *Block) Reject(format string, args ...any) {
	b.Fail("", format, args...)
	b.Skip()
}

// Skip leaves the keys that have not been read out of Finish's report.
func (b *Block) Skip() { b.rest = hcl.EmptyBody() }

// Label returns the block's first label.
func (b *Block) Label() string { return b.Source.Labels[0] }

// take reads the key or the blocks of one name, which Finish then no longer reports as unknown.
func (b *Block) take(name string, schema *hcl.BodySchema) *hcl.BodyContent {
	content, rest, diags := b.rest.PartialContent(schema)
	b.file.report(diags)
	b.rest = rest
	b.known = append(b.known, name)
	return content
}

// value returns a key's value if it is present and of the wanted type. what names that type in errors.
func (b *Block) value(key string, want cty.Type, what string) (cty.Value, bool) {
	attr := b.take(key, &hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: key}}}).Attributes[key]
	if attr == nil {
		return cty.NilVal, false
	}
	b.lines[key] = attr.NameRange.Start.Line
	if !isLiteral(attr.Expr) {
		b.Fail(key, `%s must be %s; there are no variables or expressions, and a literal "${" is written "$${"`, key, what)
		return cty.NilVal, false
	}
	v, diags := attr.Expr.Value(nil)
	if !diags.HasErrors() && v.IsNull() {
		delete(b.lines, key)
		return cty.NilVal, false
	}
	v, err := convertTo(v, want)
	if diags.HasErrors() || err != nil {
		b.Fail(key, "%s must be %s", key, what)
		return cty.NilVal, false
	}
	b.Source.Keys = append(b.Source.Keys, SourceKey{key, v})
	return v, true
}

// convertTo converts a list item by item. Given a whole list, convert.Convert would take quadratic time.
func convertTo(v cty.Value, want cty.Type) (cty.Value, error) {
	if !want.IsListType() || !v.Type().IsTupleType() || v.LengthInt() == 0 {
		return convert.Convert(v, want)
	}
	items := v.AsValueSlice()
	for i, item := range items {
		var err error
		if items[i], err = convert.Convert(item, want.ElementType()); err != nil {
			return cty.NilVal, err
		}
	}
	return cty.ListVal(items), nil
}

// isLiteral keeps HCL's loops and arithmetic, whose cost has no bound, from being evaluated.
func isLiteral(expr hcl.Expression) bool {
	switch e := expr.(type) {
	case *hclsyntax.LiteralValueExpr:
		return e.Val.Type() != cty.Number
	case *hclsyntax.TemplateExpr:
		return !slices.ContainsFunc(e.Parts, func(part hclsyntax.Expression) bool { return !isLiteral(part) })
	case *hclsyntax.TupleConsExpr:
		return !slices.ContainsFunc(e.Exprs, func(item hclsyntax.Expression) bool { return !isLiteral(item) })
	case hclsyntax.Expression:
		return false
	}
	// JSON evaluates nothing, but a number such as 1e999999999 is costly to turn into text.
	v, _ := expr.Value(nil)
	literal := true
	_ = cty.Walk(v, func(_ cty.Path, item cty.Value) (bool, error) {
		literal = literal && item.Type() != cty.Number
		return literal, nil
	})
	return literal
}

// Blocks returns the blocks of a type, each with the given labels.
func (b *Block) Blocks(kind string, labels ...string) []*Block {
	var children []*Block
	schema := &hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: kind, LabelNames: labels}}}
	for _, raw := range b.take(kind, schema).Blocks {
		source := &Source{Type: kind, Labels: raw.Labels}
		b.Source.Blocks = append(b.Source.Blocks, source)
		children = append(children, b.file.newBlock(raw.Body, raw.DefRange.Start.Line, source))
	}
	return children
}

// Block returns the one block of a type, or nil.
func (b *Block) Block(kind string, labels ...string) *Block {
	children := b.Blocks(kind, labels...)
	if len(children) == 0 {
		return nil
	}
	for _, extra := range children[1:] {
		extra.Reject("there may be only one %s block; the first is at line %d, so move these settings there",
			kind, children[0].line)
	}
	return children[0]
}

// BlockOrEmpty is Block for one whose keys all have defaults.
func (b *Block) BlockOrEmpty(kind string) *Block {
	if child := b.Block(kind); child != nil {
		return child
	}
	return b.file.newBlock(hcl.EmptyBody(), b.line, &Source{})
}

// Finish returns every problem in the file. Unknown keys come first, because a
// misspelt key is the usual cause of a missing one.
func (b *Block) Finish() error {
	var problems []error
	for _, child := range b.file.blocks {
		if len(problems) < maxProblems {
			problems = append(problems, child.unknownKeys()...)
		}
	}
	problems = append(problems, b.file.problems...)
	if len(problems) == 0 {
		return nil
	}
	return &Error{errors.Join(problems[:min(len(problems), maxProblems)]...)}
}

func (b *Block) unknownKeys() (problems []error) {
	_, diags := b.rest.Content(&hcl.BodySchema{})
	diags = slices.DeleteFunc(diags, func(d *hcl.Diagnostic) bool { return d.Subject == nil })
	slices.SortFunc(diags, func(x, y *hcl.Diagnostic) int { return x.Subject.Start.Byte - y.Subject.Start.Byte })
	for _, d := range diags[:min(len(diags), maxProblems)] {
		const longestKey = 64 // to quote, and to compare with each known key
		key := fmt.Sprintf("%.*s", longestKey, strings.Trim(string(d.Subject.SliceBytes(b.file.data)), `"`))
		message := fmt.Sprintf("unknown key %q", key)
		if slices.Contains(b.known, key) {
			message = d.Summary + ": " + d.Detail // a block written as a key, or the reverse
		} else if len(b.known) > 0 {
			nearest := slices.MinFunc(b.known, func(x, y string) int {
				return levenshtein.Distance(key, x, nil) - levenshtein.Distance(key, y, nil)
			})
			message += fmt.Sprintf("; the nearest known key is %q", nearest)
		}
		problems = append(problems, b.file.errorAt(d.Subject.Start.Line, message))
	}
	return problems
}
