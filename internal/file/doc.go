// Package file groups the file handling that healthcert, healthgate and
// healthprobe share. It has no code of its own: each program imports only the
// subpackages that it needs.
//
//   - readfile reads an operator's file, with a limit on its size and on the time it takes.
//   - stall keeps a file that never answers from stopping a program.
//   - atomicfile replaces one file in one step.
//   - atomicdir replaces a set of files in one step.
//   - filelock makes writers take turns.
//   - group looks up the Unix group that may read a file.
//   - watch notices that files have changed.
package file
