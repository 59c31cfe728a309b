package daemon

import (
	"flag"
	"fmt"
	"slices"
)

// RefuseRepeatedFlags changes the flags in set, apart from the repeatable ones, to remember what they were given.
// After parsing, conflict names the first that had two values. The same value twice is no conflict.
func RefuseRepeatedFlags(set *flag.FlagSet, repeatable ...string) (conflict func() error) {
	var first error
	set.VisitAll(func(f *flag.Flag) {
		if !slices.Contains(repeatable, f.Name) {
			f.Value = &onceValue{Value: f.Value, name: f.Name, conflict: &first}
		}
	})
	return func() error { return first }
}

// A onceValue is a flag that takes one value. It sets *conflict if it is given a second.
type onceValue struct {
	flag.Value
	name     string
	given    *string
	conflict *error
}

func (v *onceValue) Set(text string) error {
	before := v.String()
	if err := v.Value.Set(text); err != nil {
		return err
	}
	// Two spellings may mean the same, as 60s and 1m do. A flag.Func always prints "".
	meansTheSame := before != "" && before == v.String()
	if v.given != nil && *v.given != text && !meansTheSame && *v.conflict == nil {
		*v.conflict = fmt.Errorf("--%s is given twice, as %q and as %q, and takes one value", v.name, *v.given, text)
	}
	v.given = &text
	return nil
}

// String is also called on a zero value, when package flag prints defaults.
func (v *onceValue) String() string {
	if v.Value == nil {
		return ""
	}
	return v.Value.String()
}

// IsBoolFlag tells package flag whether the flag stands alone.
func (v *onceValue) IsBoolFlag() bool {
	b, ok := v.Value.(interface{ IsBoolFlag() bool })
	return ok && b.IsBoolFlag()
}
