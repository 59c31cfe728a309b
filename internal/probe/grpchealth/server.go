package grpchealth

import (
	"fmt"
	"io"
	"net/http"
	"strings"
)

// IsCall reports whether a request is gRPC.
func IsCall(r *http.Request) bool {
	return r.ProtoMajor == 2 && r.Method == http.MethodPost && strings.HasPrefix(r.Header.Get("Content-Type"), contentType)
}

// Serve answers Check with one status, whichever service the caller names, and
// every other method with UNIMPLEMENTED.
func Serve(w http.ResponseWriter, r *http.Request, status func() Status) {
	w.Header().Set("Content-Type", contentType)
	if r.URL.Path != checkPath {
		w.Header().Set(codeHeader, fmt.Sprint(uint64(Unimplemented)))
		w.Header().Set(messageHeader, "only "+checkPath+" is served")
		return
	}
	// Read the request first: answering while the caller is still sending would reset its
	// stream.
	_, _ = io.CopyN(io.Discard, r.Body, maxMessage)
	w.Header()["Content-Length"] = nil                     // or net/http would add one, which gRPC does not use
	_, _ = w.Write(frame(encodeResponse(status()), false)) // this fails only if the caller has gone
	w.Header().Set(http.TrailerPrefix+codeHeader, fmt.Sprint(uint64(codeOK)))
}
