package rig

import "syscall"

// dieWithParent keeps a test binary that times out from leaving its peers behind.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
