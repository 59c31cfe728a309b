// Package fleet is the command "healthcert fleet", which says from Consul's catalog alone
// what is wrong with each node that has a Nomad agent, and what will be.
//
// catalog.go reads. checks.go and reports.go are pure, and find the causes that causes.go lists.
// table.go shows the result to people, and exporter.go to Prometheus.
//
// A survey makes at most six requests, and one more for each other name that agents' services have. Consul
// before 1.14 cannot filter its list of services, so there each service name with the tag "http" costs one.
//
// A node can claim anything in its report. A false claim of a key or a CRL can
// put other nodes in Warning, so their findings name the node that made the claim.
//
// A heartbeat that has lost its token cannot say so, and its node can stay OK until its report is overdue.
// The catalog also does not show the end of a gate's own cert_file, a node that has left Consul, an Unchecked
// agent that has stopped cleanly, or, on Consul 1.7, a node that a "deny" rule hides.
package fleet
