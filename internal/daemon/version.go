package daemon

import "runtime/debug"

// release is set by the linker in release builds.
var release string

// Version returns the release, or else the module version that Go recorded.
func Version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
