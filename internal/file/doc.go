// Package file groups the file handling that healthcert, healthgate and
// healthprobe share. It has no code of its own: each program imports only the
// subpackages that it needs.
//
//   - readfile reads an operator's file, with a limit on its size and on the time it takes.
//   - stall keeps a file that never answers from stopping a program.
//   - atomicfile replaces one file in one step, and has the locks by which writers take turns.
//   - atomicdir replaces a set of files in one step.
//   - watch reloads files when they change, and keeps their last good content.
package file
