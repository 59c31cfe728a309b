package up

import (
	"strings"

	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/look"
)

// A Result says how Up or Down went. Its JSON is what "healthcert up --json" prints.
type Result struct {
	OK bool `json:"ok"`
	// Changed is true if the node is not as it was, or in a dry run if a real run would change it.
	Changed  bool           `json:"changed"`
	Checker  checker.Kind   `json:"checker"`
	Problems []look.Problem `json:"problems"`
}

// conclude sets OK, and makes the error the one problem unless there are some already.
func (r *Result) conclude(err error) {
	if r.OK = err == nil; r.OK {
		r.Problems = []look.Problem{}
	} else if len(r.Problems) == 0 {
		r.Problems = []look.Problem{asProblem(err)}
	}
}

// asProblem splits an error of the usual form, "cause; remedy". The remedy for any other is to try again.
func asProblem(err error) look.Problem {
	text, _, _ := strings.Cut(err.Error(), "\n")
	if i := strings.LastIndex(text, "; "); i >= 0 {
		return look.Problem{What: text[:i], Fix: text[i+len("; "):]}
	}
	return look.Problem{What: text, Fix: "mend that, and run the command again"}
}
