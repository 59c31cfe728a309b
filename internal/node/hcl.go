package node

import (
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/healthcert/healthcert/internal/config/hclfile"
)

func setString(body *hclwrite.Body, key, value string) {
	body.SetAttributeValue(key, cty.StringVal(value))
}

func setStrings[S ~string](body *hclwrite.Body, key string, values []S) {
	body.SetAttributeValue(key, stringList(values))
}

func stringList[S ~string](values []S) cty.Value {
	var items []cty.Value
	for _, value := range values {
		items = append(items, cty.StringVal(string(value)))
	}
	return cty.TupleVal(items)
}

// ensureBlock returns the body of a block, which it adds if it is missing.
func ensureBlock(parent *hclwrite.Body, kind string, labels ...string) *hclwrite.Body {
	if b := parent.FirstMatchingBlock(kind, labels); b != nil {
		return b.Body()
	}
	parent.AppendNewline()
	return parent.AppendNewBlock(kind, labels).Body()
}

// replaceBlock puts source in the place of every block of its type.
func replaceBlock(parent *hclwrite.Body, source *hclfile.Source) {
	for _, b := range parent.Blocks() {
		if b.Type() == source.Type {
			parent.RemoveBlock(b)
		}
	}
	parent.AppendNewline()
	parent.AppendBlock(toBlock(source))
}

func toBlock(source *hclfile.Source) *hclwrite.Block {
	b := hclwrite.NewBlock(source.Type, source.Labels)
	for _, key := range source.Keys {
		b.Body().SetAttributeValue(key.Name, key.Value)
	}
	for _, child := range source.Blocks {
		b.Body().AppendBlock(toBlock(child))
	}
	return b
}

// sourceText returns a block as HCL, and nothing for nil.
func sourceText(source *hclfile.Source) []byte {
	if source == nil {
		return nil
	}
	return toBlock(source).BuildTokens(nil).Bytes()
}
