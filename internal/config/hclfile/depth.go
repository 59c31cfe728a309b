package hclfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// maxDepth bounds how often HCL's parsers call themselves. They have no limit, and a stack overflow ends the program.
const maxDepth = 1000

// maxPieces bounds the pieces in which HCL reads one string, since it joins them in quadratic time.
const maxPieces = 2000

// checkDepth refuses text on which the parser could recurse too deeply.
func checkDepth(text []byte) error {
	if err := readfile.CheckNesting(text); err != nil {
		return err
	}
	if IsJSON(text) {
		return checkJSONDepth(text)
	}
	return checkHCLDepth(text)
}

// checkJSONDepth is for brackets in strings, which mislead CheckNesting. encoding/json has a limit of its own.
func checkJSONDepth(text []byte) error {
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= maxDepth {
		return nil // HCL's messages are the better ones
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	return err
}

// checkHCLDepth counts the open brackets, and every token that only an expression has. The parser
// recurses on many of those, as in "---1" or "a[*][*]", and a config has no use for any.
func checkHCLDepth(text []byte) error {
	tokens, _ := hclsyntax.LexConfig(text, "", hcl.InitialPos) // the parser reports the same
	closers := map[hclsyntax.TokenType]hclsyntax.TokenType{
		hclsyntax.TokenOBrace: hclsyntax.TokenCBrace,
		hclsyntax.TokenOBrack: hclsyntax.TokenCBrack,
	}
	var open []hclsyntax.TokenType // the token that will close each open bracket
	operators, pieces := 0, 0
	for _, token := range tokens {
		if token.Type == hclsyntax.TokenQuotedLit || token.Type == hclsyntax.TokenStringLit {
			pieces++
		} else {
			pieces = 0
		}
		if pieces > maxPieces {
			return fmt.Errorf(`at line %d, a string passes the limit of %d lines and "$" or "%%" signs; `+
				"put a script in a file of its own", token.Range.Start.Line, maxPieces)
		}
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack:
			open = append(open, closers[token.Type])
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack:
			if last := len(open) - 1; last >= 0 && open[last] == token.Type {
				open = open[:last]
			}
		case hclsyntax.TokenIdent, hclsyntax.TokenEqual, hclsyntax.TokenComma,
			hclsyntax.TokenNewline, hclsyntax.TokenComment,
			hclsyntax.TokenOQuote, hclsyntax.TokenQuotedLit, hclsyntax.TokenCQuote,
			hclsyntax.TokenOHeredoc, hclsyntax.TokenStringLit, hclsyntax.TokenCHeredoc:
			// A plain config has these.
		default:
			operators++
		}
		if len(open)+operators > maxDepth {
			return fmt.Errorf("by line %d, operators and open brackets pass the limit of %d; "+
				"a config has no expressions, so check that it is the right file",
				token.Range.Start.Line, maxDepth)
		}
	}
	return nil
}
