// Package nomadconf reads a Nomad agent's own config files, merged as Nomad
// merges them and with Nomad's defaults. It never imports Nomad, whose licence
// is BUSL.
//
// An address template is evaluated when the files are read, so set-up must run again when its value changes.
// Consul's namespace and partition are passed on, which has not been tried on Consul Enterprise.
package nomadconf
