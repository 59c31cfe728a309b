package readfile

import "fmt"

const maxNesting = 1000

// CheckNesting refuses HCL or JSON whose brackets nest so deeply that a
// recursive parser would spend long on it or overflow its stack. It does not
// know strings from syntax; the limit is far enough out for that not to matter.
func CheckNesting(text []byte) error {
	depth := 0
	for _, c := range text {
		switch c {
		case '{', '[', '(':
			if depth++; depth > maxNesting {
				return fmt.Errorf("brackets nest deeper than the limit of %d; check that it is the right file", maxNesting)
			}
		case '}', ']', ')':
			depth = max(depth-1, 0)
		}
	}
	return nil
}
