//go:build !linux

package renewer

func releaseStartupPages() {}
